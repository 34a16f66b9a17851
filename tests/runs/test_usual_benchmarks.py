"""The usual benchmarks, by their plain ids and on their real packages, through whole runs."""

import ctypes.util

import cv2
import pytest

import impala
from impala import Config
from impala.environments.gym import PyProcessGym
from impala.train import train
from tests.pipeline import latest, read_lines

pytestmark = pytest.mark.long

# (level, torso, env_kwargs). With less traffic, highway-env is several times as fast.
CASES = [
    ("Hopper-v5", "mlp", {}),
    ("MiniGrid-DoorKey-5x5-v0", "grid", {}),
    ("MinAtar/Breakout-v1", "grid", {}),
    ("FetchReach-v4", "mlp", {}),
    ("highway-fast-v0", "mlp", {"config": {"vehicles_count": 1, "simulation_frequency": 1}}),
    ("dm_control/cartpole-balance-v0", "mlp", {"max_episode_steps": 50}),
    ("envpool:Hopper-v5", "mlp", {}),
]
WITH_TEXT = [("BabyAI-GoToRedBall-v0", "grid", {}), ("envpool:BabyAI-GoToRedBall-v0", "grid", {})]


def start(folder, level, torso, kwargs):
    settings = {"num_actors": 4, "num_workers": 1, "batch_size": 4, "unroll_length": 32}
    settings |= {"epochs": 1, "minibatches": 2}
    run = Config(level_name=level, logdir=folder, env_kwargs=kwargs, **settings)
    train(run.replace(summary_seconds=0.01), lambda summary: summary["frames"] >= 2000)
    assert impala.load(folder).config.torso == torso
    assert latest(folder).progress.restarts == 0 and read_lines(folder / "episodes.jsonl")
    return Config(logdir=folder)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_it_trains(tmp_path, case):
    start(tmp_path, *case)


@pytest.mark.parametrize(
    "case",
    [*WITH_TEXT, *(pytest.param(case, marks=pytest.mark.extended) for case in CASES)],
    ids=lambda case: case[0],
)
def test_it_resumes_tests_records_and_exports(tmp_path, case):
    if case[1] == "mlp" and not ctypes.util.find_library("EGL"):
        pytest.skip("MuJoCo cannot draw here.")
    run, frames = start(tmp_path, *case), latest(tmp_path).progress.frames
    assert train(run, lambda _: True).frames > frames
    train(run.replace(mode="test", video=True, test_num_episodes=2, max_episode_steps=6))
    videos = list(tmp_path.glob("videos/*/*.mp4"))
    assert len(videos) == 2
    for video in videos:
        capture = cv2.VideoCapture(str(video))
        pictures = [capture.read()[1] for _ in range(2)]
        assert min(picture.std() for picture in pictures) > 10
    train(run.replace(mode="export"))
    assert (tmp_path / "export/saved_model.pb").exists()
    if case in WITH_TEXT:  # An agent from EnvPool reads the Python original too.
        observation, _ = PyProcessGym("BabyAI-GoToRedBall-v0").reset()
        assert impala.load(tmp_path).act(observation) in range(7)
