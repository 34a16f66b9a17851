"""Where a run writes, and what it leaves alone."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import impala
from impala import Config, UserError, plot
from impala.config.paths import default_logdir
from impala.reporting import logs
from impala.storage import checkpoints
from impala.train import main, train
from tests.pipeline import SMALL, events_in, latest, read_lines
from tests.toy_levels import level

MATCH = level("Match")
FLAGS = ["--num_actors=4", "--batch_size=2", "--unroll_length=8", "--total_environment_frames=16"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("original")
    train(Config(level_name=MATCH, logdir=logdir, total_environment_frames=160, **SMALL))
    return logdir


@pytest.fixture
def run(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(original, tmp_path / "run"))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_an_export_replaces_only_an_earlier_export(run):
    (run / "export").mkdir()
    (notes := run / "export" / "notes.txt").write_text("mine")
    (theirs := run / "export" / "saved_model.pb").write_text("mine")
    with pytest.raises(UserError, match="--output"):
        train(Config(mode="export", logdir=run))
    assert theirs.read_text() == "mine"

    theirs.unlink()
    for _ in range(2):
        train(Config(mode="export", logdir=run))
    assert notes.read_text() == "mine" and not list(run.glob("export/.*"))
    assert tf.saved_model.load(run / "export").initial_state(3)[0].shape == [3]


@pytest.mark.long
def test_a_users_results_and_picture_stay_and_so_do_earlier_tests(tmp_path):
    for name in ("test.json", "curve.png"):
        (tmp_path / name).write_text('{"levels": "mine"}')
    for frames in (16, 32):
        train(Config(level_name=MATCH, logdir=tmp_path, total_environment_frames=frames, **SMALL))
        train(Config(mode="test", logdir=tmp_path))
    for name in ("test.json", "curve.png"):
        assert (tmp_path / name).read_text() == '{"levels": "mine"}'
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["curve-2.png", "curve.png"]
    results = [*tmp_path.glob("earlier-tests/*"), tmp_path / "test-2.json"]
    assert [json.loads(path.read_text())["frames"] for path in results] == [16, 32]


def test_a_plot_replaces_only_an_earlier_plot(run):
    Path("curves.png").write_text("mine")
    assert plot.main(["run"]) == plot.main(["run"]) == 0
    assert Path("curves.png").read_text() == "mine" and len(list(Path().glob("*.png"))) == 2


def test_a_read_only_run_is_tested_and_exported_elsewhere(run, monkeypatch, capsys):
    access = os.access  # Permissions do not hold for root.

    def is_allowed(path, mode):
        return access(path, mode) and not (mode & os.W_OK and Path(path).is_relative_to(run))

    monkeypatch.setattr(os, "access", is_allowed)
    before = snapshot(run)
    assert main(["--logdir=run", "--mode=test"]) == 0
    assert main(["--logdir=run", "--mode=export"]) == main(["--logdir=run"]) == 2
    assert capsys.readouterr().err.count("--output") == 2
    for mode in ("test", "export"):
        assert main(["--logdir=run", f"--mode={mode}", "--output=elsewhere"]) == 0
    assert json.loads(Path("elsewhere/test.json").read_text())["frames"] == 160
    assert tf.saved_model.contains_saved_model("elsewhere")
    assert snapshot(run) == before


@pytest.mark.long
def test_without_a_logdir_a_run_goes_to_runs_and_a_test_takes_the_newest(run, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(run.parent))
    former = run.rename("agent").absolute()
    assert main([f"--level_name={MATCH}", *FLAGS]) == 0
    assert f"--logdir={former}" in capsys.readouterr().err
    assert main(["--level_name=CartPole-v1", *FLAGS]) == 0
    assert main([f"--level_name={MATCH}", *FLAGS, "--total_environment_frames=32"]) == 0
    assert sorted(os.listdir("runs")) == ["CartPole-v1", "tests.toy_levels-Match-v0"]
    result = train(Config(mode="test"))
    assert (result.logdir.name, result.frames) == ("tests.toy_levels-Match-v0", 32)
    assert latest(result.logdir).progress.resumes == 1


@pytest.mark.parametrize("name", ["../..", "/etc/x", "a b,c/d", ".", "~", "é" * 300, "x" * 300])
def test_any_level_is_one_folder_under_runs(name):
    folder = default_logdir(name)
    assert folder.parent == Path("runs").absolute() and 0 < len(folder.name) < 120
    assert folder.name[0].isalnum()


def test_a_copied_config_never_trains_the_original(original, run, capsys):
    before = snapshot(original)
    assert main(["--config=run/config.yaml", "--total_environment_frames=176"]) == 0
    assert snapshot(original) == before
    assert impala.load(run).config.logdir == str(run)

    # Nor if the original is where a run goes by default. The same command still resumes.
    default = shutil.copytree(original, default_logdir(MATCH))
    assert main(["--config=run/config.yaml", "--total_environment_frames=192"]) == 0
    assert "Resuming from 176" in capsys.readouterr().out
    assert latest(default).progress.frames == 160


@pytest.mark.parametrize("others", ["absent", "damaged"])
def test_a_run_with_only_its_best_checkpoint_tests_and_resumes(run, others):
    for path in checkpoints.newest_first(run / "checkpoints"):
        path.unlink() if others == "absent" else path.write_bytes(b"PK")
    best = checkpoints.load(run / "checkpoints", "best")
    assert train(Config(mode="test", logdir=run)).frames == 160
    train(Config(logdir=run, total_environment_frames=176, learning_rate=0))
    assert latest(run).progress.frames == 176
    np.testing.assert_equal(latest(run).weights(), best.weights())


def test_a_line_that_was_cut_short_spoils_no_other(run):
    log = run / "episodes.jsonl"
    log.write_bytes(log.read_bytes()[:-20])
    train(Config(logdir=run, total_environment_frames=320))
    assert plot.main(["run"]) == 0
    assert sum(not line.endswith("}") for line in log.read_text().splitlines()) == 1
    assert all(line.count("{") == 1 for line in log.read_text().splitlines())


def test_tensorboard_has_a_step_for_each_episode(run):
    steps = [event.step for event in events_in(run).Tensors(f"{MATCH}/episode_return")]
    assert steps == sorted(set(steps)) and len(steps) == len(read_lines(run / "episodes.jsonl"))


def test_the_first_checkpoint_does_not_wait_for_the_whole_interval(tmp_path, monkeypatch):
    assert checkpoints._FIRST_SECONDS < 60 < Config().checkpoint_seconds
    monkeypatch.setattr(checkpoints, "_FIRST_SECONDS", 0)
    config = Config(level_name=MATCH, logdir=tmp_path, total_environment_frames=160, **SMALL)
    assert train(config, lambda _: bool(latest(tmp_path))).frames < 160


def test_a_stop_saves_before_it_flushes_logs(tmp_path, monkeypatch):
    def stop_and_break_the_logs(_):
        monkeypatch.setattr(logs.Events, "flush", lambda _: 1 / 0)
        return True

    with pytest.raises(ZeroDivisionError):
        train(Config(level_name=MATCH, logdir=tmp_path, **SMALL), stop_and_break_the_logs)
    assert latest(tmp_path).progress.frames == 16
