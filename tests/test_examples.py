"""Runs every script in examples/ at a small size."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.pipeline import free_port, read_lines, start_command

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, folder, *flags):
    command = [sys.executable, EXAMPLES / f"{name}.py", *flags]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_every_example_has_its_test():
    assert all(f"test_{script.stem}" in globals() for script in EXAMPLES.glob("*.*"))


@pytest.mark.long
def test_auxiliary_head(tmp_path):
    run("auxiliary_head", tmp_path, "--logdir=run", "--total_environment_frames=1e5")
    first, *_, last = read_lines(tmp_path / "run" / "metrics.jsonl")
    assert last["reward_loss"] < first["reward_loss"] / 2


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


@contextlib.contextmanager
def server(logdir, *flags):
    address = f"localhost:{free_port()}"
    flags = "--level_name=remote", f"--serve={address}", f"--logdir={logdir}", *flags
    with start_command(*flags) as process:
        try:
            assert any("Waiting for clients" in line for line in process.stdout)
            yield address
        finally:
            process.terminate()
            process.communicate()


@pytest.mark.long
def test_remote_gymnasium(tmp_path):
    with server(tmp_path, "--spaces_from=CartPole-v1") as address:
        flags = "CartPole-v1", "--episodes=40", f"--rlx-server-address={address}"
        run("remote_gymnasium", tmp_path, *flags)
    assert len(read_lines(tmp_path / "episodes.jsonl")) > 15


@pytest.mark.long
def test_remote_corridor(tmp_path):
    spaces = "--observation_space={n: 8}", "--action_space={n: 2}"
    with server(tmp_path, *spaces, "--batch_size=2", "--learning_rate=0.01") as address:
        command = ["perl", EXAMPLES / "remote_corridor.pl", address, "200"]
        subprocess.run(command, check=True)
    lengths = [line["length"] for line in read_lines(tmp_path / "episodes.jsonl")]
    assert sum(lengths[-50:]) / 50 < 9  # The shortest is 7, and random play takes about 50.
