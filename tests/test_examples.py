"""Runs every script in examples/ at a small size."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.pipeline import read_lines

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, folder, *flags):
    command = [sys.executable, EXAMPLES / f"{name}.py", *flags]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_every_example_has_its_test():
    assert all(f"test_{script.stem}" in globals() for script in EXAMPLES.glob("*.py"))


@pytest.mark.long
def test_auxiliary_head(tmp_path):
    run("auxiliary_head", tmp_path, "--logdir=run", "--total_environment_frames=1e5")
    first, *_, last = read_lines(tmp_path / "run" / "metrics.jsonl")
    assert last["reward_loss"] < first["reward_loss"] / 2
    assert len((EXAMPLES / "auxiliary_head.py").read_text().splitlines()) < 50


@pytest.mark.long
def test_experiment(tmp_path):
    assert "Scores: " in run("experiment", tmp_path, "--agent=ppo", "--episodes=9", "--repeats=2")
    assert (tmp_path / "cartpole_CartPole-v1.png").exists()


@pytest.mark.long
def test_self_play(tmp_path):
    assert "archived" in run("self_play", tmp_path, "--episodes=30")
    assert (tmp_path / "menagerie" / "PSRO-PPO" / "checkpoint_episode_0.pt").exists()


@pytest.mark.long
def test_multiwalker(tmp_path):
    flags = "--every=2", "--cycles=10"
    run("multiwalker", tmp_path, "--episodes=2", *flags)
    resumed = run("multiwalker", tmp_path, "--episodes=3", *flags)
    assert "Episode 3 " in resumed and "Episode 1 " not in resumed
    assert (tmp_path / "multiwalker.png").exists()
    (gif,) = (tmp_path / "gifs").iterdir()
    assert Image.open(gif).n_frames > 5
