"""Whole runs on a Doom scenario of our own making."""

import numpy as np
import pytest
import tensorflow as tf

from impala import Config, load
from impala.train import train
from tests.doom_scenarios import write_scenario
from tests.pipeline import SMALL

pytestmark = pytest.mark.long

QUICK = {
    "algorithm": "impala",
    "num_action_repeats": 1,
    "width": 32,
    "height": 24,
    "core": "none",
    "discounting": 0,
    "learning_rate": 3e-3,
    "num_actors": 4,
    "batch_size": 4,
    "unroll_length": 8,
    "total_environment_frames": 4000,
}


def score(logdir):
    result = train(Config(mode="test", logdir=logdir, greedy=True, num_actors=2))
    (level,) = result.test["levels"].values()
    return np.mean(level["returns"])


@pytest.mark.parametrize(
    ("without", "lowest", "highest"),
    [({}, 38, 40), ({"game_variables": "none"}, 12, 28), ({"doom_actions": "single"}, 0, 0)],
    ids=["both", "no variable", "no pairs"],
)
def test_learning_needs_the_variable_and_the_button_pairs(tmp_path, without, lowest, highest):
    """Of 40, an agent that cannot see the cue gets about half, and one without pairs nothing."""
    train(Config(level_name=write_scenario(tmp_path), logdir=tmp_path / "run", **QUICK, **without))
    assert lowest <= score(tmp_path / "run") <= highest


def test_a_run_resumes_records_and_exports_from_another_directory(tmp_path, monkeypatch):
    lines = "available_buttons += { TURN_LEFT_RIGHT_DELTA }\nnotifications_buffer_enabled = true"
    write_scenario(tmp_path / "mine", lines + "\ndepth_buffer_enabled = true")
    monkeypatch.chdir(tmp_path)
    settings = SMALL | {"num_actors": 2, "doom_actions": "continuous"}
    first = train(Config(level_name="mine/cue.cfg", total_environment_frames=200, **settings))
    run = Config(logdir=tmp_path / "runs" / "mine-cue.cfg")

    monkeypatch.chdir(tmp_path / "runs")
    more = run.replace(total_environment_frames=first.frames + 1)
    assert train(more.replace(level_name="../mine/cue.cfg")).frames > first.frames
    train(run.replace(mode="test", video=True, test_num_episodes=1))
    assert len(list(tmp_path.rglob("*cue_cfg*.mp4"))) == 1

    (tmp_path / "mine" / "cue.cfg").unlink()
    train(run.replace(mode="export", output=tmp_path / "export"))
    assert tf.saved_model.load(str(tmp_path / "export")).signatures
    observation = {
        "screen": np.zeros((72, 96, 3), np.uint8),
        "depth": np.zeros((72, 96, 1), np.uint8),
        "variables": np.zeros(1, np.float32),
        "notifications": "Shoot: Demon",
    }
    assert set(load(run.logdir).act(observation)) == {"buttons", "deltas"}
