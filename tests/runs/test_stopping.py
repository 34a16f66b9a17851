"""Runs that are stopped, killed or starved of disk, and then carry on."""

import contextlib
import os
import resource
import signal
import time

import numpy as np
import psutil
import pytest

from impala import Config, UserError
from impala.storage import checkpoints
from impala.train import train
from tests.pipeline import SMALL, events_in, latest, read_lines, start_command
from tests.processes import shared_memory_of_engines, wait_until, wait_until_gone
from tests.toy_levels import level

pytestmark = pytest.mark.long

OFTEN = ["--level_name=CartPole-v1", "--checkpoint_seconds=0.3", "--summary_seconds=0.05"]
OFTEN += ["--total_environment_frames=1e9", "--algorithm=impala"]


@contextlib.contextmanager
def running(logdir, *flags, **options):
    """Yields a command that has begun to train."""
    with start_command(f"--logdir={logdir}", *flags, **options) as run:
        try:
            log = logdir / "metrics.jsonl"
            wait_until(lambda: (log.exists() and log.read_text().count("\n") > 1) or run.poll())
            yield run
        finally:
            run.kill()


def assert_one_time_axis(logdir):
    for name in ("metrics.jsonl", "episodes.jsonl"):
        for key in ("frames", "seconds"):
            values = [line[key] for line in read_lines(logdir / name)]
            assert values == sorted(values)
    summaries = [line["frames"] for line in read_lines(logdir / "metrics.jsonl")]
    assert [event.step for event in events_in(logdir).Tensors("total_loss")] == summaries


def resume_for_one_update(logdir, **settings):
    return train(Config(logdir=logdir, **settings), on_summary=lambda _: True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_stopped_run_saves_and_leaves_nothing_behind(tmp_path, monkeypatch, stop):
    logdir, scratch = tmp_path / "run", tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    flags = ["--level_name=doom_basic", "--num_actors=2", "--batch_size=2", "--summary_seconds=0.2"]
    with running(logdir, *flags, cwd=scratch, process_group=0) as run:
        family = psutil.Process(run.pid).children(recursive=True)
        assert len(family) == 5  # Two workers, each with its engine, and the janitor.
        shared = shared_memory_of_engines(family)
        # One worker is stuck in its engine, and so cannot clear up after itself.
        next(process for process in family if process.name() == "vizdoom").suspend()
        os.killpg(run.pid, stop)
        if stop == signal.SIGHUP:  # A dropped connection sends a second one.
            time.sleep(0.02)
            run.send_signal(stop)
        output, errors = run.communicate()
    wait_until_gone(family)
    assert not list(scratch.iterdir())
    assert not any(path.exists() for path in shared)
    if stop != signal.SIGKILL:
        assert (run.returncode, errors) == (128 + stop, "")
        assert "steps/s" in output and "\r" not in output
        assert latest(logdir).progress.frames == read_lines(logdir / "metrics.jsonl")[-1]["frames"]


def test_a_kill_in_the_middle_of_a_save_costs_only_that_checkpoint(tmp_path):
    partial = tmp_path / "checkpoints" / ".partial.npz"

    def lay_trap():
        with contextlib.suppress(FileExistsError):  # A save is under way.
            return os.mkfifo(partial) is None

    with running(tmp_path, *OFTEN) as run:
        wait_until(lambda: latest(tmp_path))
        with pytest.raises(UserError, match="Another trainer"):
            train(Config(logdir=tmp_path))
        # Testing takes no lock.
        assert train(Config(logdir=tmp_path, mode="test", test_num_episodes=2)).mean_return > 5
        run.send_signal(signal.SIGSTOP)
        while not lay_trap():
            run.send_signal(signal.SIGCONT)
            wait_until(lambda: not partial.exists())
            run.send_signal(signal.SIGSTOP)
        run.send_signal(signal.SIGCONT)
        # A checkpoint overfills a pipe, so the trainer is stuck with half of it written.
        with partial.open("rb") as pipe:
            half = pipe.read(20_000)
            run.kill()
            run.wait()
    partial.unlink()
    partial.write_bytes(half)
    before = latest(tmp_path)

    result = resume_for_one_update(tmp_path, learning_rate=0)

    old, new = before.policies["default"], latest(tmp_path).policies["default"]
    np.testing.assert_equal(new.weights, old.weights)
    assert new.learner["adam/count"] == new.learner["updates"] == old.learner["updates"] + 1
    assert result.frames > before.progress.frames
    assert not partial.exists()
    assert_one_time_axis(tmp_path)


def test_a_full_disk_ends_the_run_and_destroys_nothing(tmp_path):
    with running(tmp_path, *OFTEN) as run:
        wait_until(lambda: latest(tmp_path))
        frames = latest(tmp_path).progress.frames
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (1000, 1000))
        _, errors = run.communicate(timeout=60)
    assert run.returncode == 1
    assert "make room and run the command again" in errors and "Traceback" not in errors
    assert resume_for_one_update(tmp_path).frames > frames
    assert_one_time_axis(tmp_path)


def test_a_damaged_checkpoint_costs_one_interval_and_the_logs_follow(tmp_path, capsys):
    settings = {"level_name": level("Recall"), "logdir": tmp_path, **SMALL}
    for frames in (160, 320):
        train(Config(total_environment_frames=frames, **settings))
    newest = checkpoints.newest_first(tmp_path / "checkpoints")[0]
    newest.write_bytes(newest.read_bytes()[:5000])

    assert resume_for_one_update(tmp_path).frames == 176
    assert f"{newest} is damaged" in "".join(capsys.readouterr())
    assert_one_time_axis(tmp_path)


def test_another_programs_events_are_left_alone(tmp_path):
    (theirs := tmp_path / "events.out.tfevents.1.host").write_text("theirs")
    train(Config(level_name=level("Recall"), logdir=tmp_path, total_environment_frames=16, **SMALL))
    theirs.write_text("theirs, and more")
    resume_for_one_update(tmp_path, total_environment_frames=64)
    assert theirs.read_text() == "theirs, and more"


def test_a_resume_restores_everything(tmp_path):
    settings = {"popart": True, "normalize_observations": True, "core": "lstm", "core_size": 8}
    config = Config(level_name=level("Recall"), logdir=tmp_path, **settings, **SMALL)
    train(config.replace(total_environment_frames=160))
    before = latest(tmp_path).policies["default"]
    assert {"popart/mean", "adam/mean/core/b", "frames"} < set(before.learner)
    assert before.weights["normalizer/count"] == 160

    # Time is up before the first update, so what is saved is what was restored.
    train(config.replace(total_environment_frames=320, max_seconds=1e-9))
    assert latest(tmp_path).progress.resumes == 1
    np.testing.assert_equal(latest(tmp_path).policies["default"], before)


def test_a_larger_budget_warms_the_learning_rate_up_even_across_a_stop(tmp_path, capsys):
    train(
        Config(level_name=level("Recall"), logdir=tmp_path, total_environment_frames=160, **SMALL)
    )
    resume_for_one_update(tmp_path, total_environment_frames=800)
    assert "warms up" in capsys.readouterr().out
    train(Config(logdir=tmp_path, summary_seconds=1e-9))
    lines = read_lines(tmp_path / "metrics.jsonl")
    rates = {line["frames"] - 16: line["learning_rate"] for line in lines if line["frames"] > 160}
    assert rates[160] == 0 and np.diff(list(rates.values())).max() < 1e-4
    assert rates[400] == pytest.approx(1e-3 * (1 - 400 / 800))


def test_a_closed_pipe_gets_one_message_and_the_run_goes_on(tmp_path):
    flags = ["--level_name=CartPole-v1", "--total_environment_frames=2e4", "--summary_seconds=0.01"]
    with start_command(f"--logdir={tmp_path}", *flags) as run:
        run.stdout.close()
        (message,) = run.stderr.read().splitlines()
    assert "The output is closed" in message and run.returncode == 0
    assert latest(tmp_path).progress.frames >= 2e4
