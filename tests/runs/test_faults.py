"""Real faults, injected into real runs."""

import gc
import os
import re
import signal
import time

import numpy as np
import psutil
import pytest
from matplotlib.figure import Figure

from impala import Config, RunError
from impala.train import train
from tests.pipeline import SMALL, latest, read_lines, start_command
from tests.processes import is_gone, shared_memory_of_engines
from tests.toy_levels import level

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("raise", r"Environment \d .*in play.*the simulator broke"),
        ("die", r"Worker \d .*while in environment \d.*signal 9"),
        ("hang", r"Environment \d .*in play.*HangError"),
        ("hang in C", r"while in environment \d.*hung for over 1 s.*in play"),
        ("nan", r"Environment \d .*NaN or infinite reward"),
        ("infinity", r"Environment \d .*NaN or infinite observation: \[inf\]"),
    ],
)
def test_a_faulty_environment_is_named_replaced_and_counted(tmp_path, capsys, fault, report):
    (tmp_path / "token").touch()
    settings = {"env_kwargs": {"fault": fault, "token": str(tmp_path / "token")}, **SMALL}
    settings |= {"step_timeout": 1, "max_seconds": 60, "normalize_observations": True}
    frames_since = []

    def stop_a_while_after(summary):
        frames_since.extend([summary["frames"]] * summary["restarts"])
        return len(frames_since) > 20

    train(Config(level_name=level("Faulty"), logdir=tmp_path, **settings), stop_a_while_after)

    output = "".join(capsys.readouterr())
    assert re.search(report, output, re.DOTALL) and "Faulty-v0" in output
    assert latest(tmp_path).progress.restarts == 1
    assert {line["return"] for line in read_lines(tmp_path / "episodes.jsonl")} == {6}
    assert all(np.isfinite(w).all() for w in latest(tmp_path).policies["default"].weights.values())


def test_a_slow_simulator_is_not_a_hung_one(tmp_path):
    # One call steps eight environments, and takes longer than the limit on each.
    settings = {"env_kwargs": {"seconds": 0.3}, "step_timeout": 1.5, "num_workers": 1}
    settings |= {"num_actors": 8, "batch_size": 8, "unroll_length": 1}
    train(Config(level_name=level("Sleepy"), logdir=tmp_path, **settings), lambda _: True)
    assert latest(tmp_path).progress.restarts == 0


def test_a_simulator_may_take_longer_to_restart_than_to_step(tmp_path):
    (tmp_path / "token").touch()
    kwargs = {"fault": "raise", "token": str(tmp_path / "token"), "start_seconds": 1.5}
    settings = {"env_kwargs": kwargs, "step_timeout": 0.7, "num_actors": 1, "batch_size": 1}
    train(Config(level_name=level("Faulty"), logdir=tmp_path, **settings), lambda _: True)
    assert latest(tmp_path).progress.restarts == 1


def test_healthy_neighbours_do_not_excuse_a_level_that_kills_its_worker(tmp_path):
    settings = {"level_name": f"{level('Brief')},{level('Fatal')}", "num_workers": 1, **SMALL}
    with pytest.raises(RunError, match="in environment 1, failed 4 times"):
        train(Config(logdir=tmp_path, max_seconds=60, **settings))


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_frozen_doom_engine_is_replaced(tmp_path, capsys, blow):
    struck, shared = [], []

    def strike_once(summary):
        if not struck:
            family = psutil.Process().children(recursive=True)
            shared.extend(shared_memory_of_engines(family))
            struck.append(next(child for child in family if child.name() == "vizdoom"))
            struck[0].send_signal(blow)
        return summary["restarts"] > 0

    settings = {**SMALL, "num_actors": 2, "step_timeout": 3, "max_seconds": 60}
    result = train(Config(level_name="doom_basic", logdir=tmp_path, **settings), strike_once)

    assert result.reason == "Stopped by the callback"
    assert re.search(r"\(doom_basic\).* being replaced", "".join(capsys.readouterr()))
    assert is_gone(struck[0])
    assert not any(path.exists() for path in shared)


def test_a_fault_that_keeps_returning_ends_the_command_with_its_cause(tmp_path):
    flags = [f"--level_name={level('Faulty')}", "--num_actors=2"]
    flags.append("--env_kwargs={fault: raise, spares_probe: true}")
    with start_command(*flags, f"--logdir={tmp_path}") as run:
        _, errors = run.communicate(timeout=120)
    assert run.returncode == 1
    assert re.search(r"Error: .* failed 4 times.*first cause.*simulator broke\n$", errors, re.S)
    assert errors.count("Traceback") == 1


def test_a_dying_learner_ends_the_run_and_its_workers(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    settings = {"torso": "tests.toy_torsos:LearnerKiller", **SMALL}
    with pytest.raises(Exception, match="the learner broke"):
        train(Config(level_name=level("Recall"), logdir=tmp_path, **settings))
    assert set(psutil.Process().children(recursive=True)) <= before


def test_an_infinite_gradient_is_traced_and_neither_applied_nor_saved(tmp_path):
    settings = {"torso": "tests.toy_torsos:SteepTorso", **SMALL}
    with pytest.raises(RunError, match=r"in the gradients of torso/0\. "):
        train(Config(level_name=level("Recall"), logdir=tmp_path, **settings))
    assert latest(tmp_path) is None


def test_a_stalled_learner_lets_nothing_pile_up(tmp_path):
    def stall(summary):
        time.sleep(0.5)  # Long enough for hundreds of unrolls.
        return summary["frames"] >= 64

    train(Config(level_name=level("Recall"), logdir=tmp_path, **SMALL), stall)
    assert max(line["policy_lag"] for line in read_lines(tmp_path / "metrics.jsonl")) <= 4


def test_training_twice_in_one_process_leaves_no_file_open_and_no_figure(tmp_path):
    counts = []
    for name in "abc":
        settings = {"total_environment_frames": 32, **SMALL}
        result = train(Config(level_name=level("Recall"), logdir=tmp_path / name, **settings))
        assert (result.logdir, result.frames, result.reason) == (tmp_path / name, 32, "Finished")
        assert not any(type(thing) is Figure for thing in gc.get_objects())
        gc.collect()
        counts.append(len(os.listdir("/proc/self/fd")))
    assert counts[2] <= counts[0]
