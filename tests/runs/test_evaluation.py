"""Test mode, evaluation within a run, and the choice of a checkpoint."""

import json
import re

import cv2
import numpy as np
import pytest

from impala import Config, RunError, UserError
from impala.runs import evaluation
from impala.storage import checkpoints
from impala.train import main, train
from tests.pipeline import SMALL, events_in, latest, read_lines
from tests.toy_levels import level

MATCH, RICH = level("Match"), level("RichMatch")


@pytest.fixture(scope="module")
def spoiled(tmp_path_factory):
    """A run that learned Match, and whose policy was then flattened by the entropy bonus."""
    logdir = tmp_path_factory.mktemp("spoiled")
    settings = {"num_actors": 32, "batch_size": 32, "unroll_length": 4, "learning_rate": 0.005}
    settings |= {"keep_checkpoint_every": 2560, "total_environment_frames": 10_240}
    train(Config(level_name=MATCH, logdir=logdir, algorithm="impala", **settings))
    train(Config(logdir=logdir, total_environment_frames=25_600, entropy_cost=5))
    return logdir


def returns_of(logdir, **settings):
    results = train(Config(mode="test", logdir=logdir, test_num_episodes=100, **settings)).test
    (level_results,) = results["levels"].values()
    return level_results["returns"]


def test_a_test_is_repeatable_for_a_seed(spoiled):
    first = returns_of(spoiled)
    assert first == returns_of(spoiled) != returns_of(spoiled, seed=2)
    assert len(first) == 100 and 0.35 < np.mean(first) < 0.75


def test_the_best_checkpoint_outlives_a_collapse(spoiled):
    assert checkpoints.load(spoiled / "checkpoints", "best").progress.frames == 10_240
    assert np.mean(returns_of(spoiled, checkpoint="best")) > 0.9


def test_a_kept_checkpoint_is_found_by_its_frames(spoiled):
    assert len(list((spoiled / "checkpoints" / "kept").iterdir())) == 10
    result = train(Config(mode="test", logdir=spoiled, checkpoint="2.5e3", greedy=True))
    assert (result.frames, result.mean_return) == (2560, 1)


def test_another_level_can_be_tested(spoiled):
    assert set(returns_of(spoiled, level_name=RICH)) == {0, 1000}


def test_a_new_run_starts_from_anothers_weights_and_nothing_else(spoiled, tmp_path):
    settings = {"init_from": spoiled, "checkpoint": "best", "learning_rate": 0, **SMALL}
    train(Config(level_name=RICH, logdir=tmp_path, total_environment_frames=16, **settings))
    source = checkpoints.load(spoiled / "checkpoints", "best").policies["default"]
    new = latest(tmp_path).policies["default"]
    np.testing.assert_equal(new.weights, source.weights)
    assert (new.learner["frames"], new.learner["adam/count"]) == (16, 1)


def test_short_episodes_are_not_favoured(tmp_path):
    train(Config(level_name=level("Uneven"), logdir=tmp_path, total_environment_frames=16, **SMALL))
    # The first hundred to finish among a hundred environments would all be short.
    assert 0.35 < returns_of(tmp_path, num_actors=100).count(60) / 100 < 0.65


@pytest.mark.long
def test_evaluation_on_another_level_lands_in_the_same_logs(tmp_path):
    settings = {"eval_every": 160, "eval_levels": RICH, "total_environment_frames": 320, **SMALL}
    train(Config(level_name=MATCH, logdir=tmp_path, **settings))
    key = f"eval/{RICH}/mean_return"
    scores = {m["frames"]: m[key] for m in read_lines(tmp_path / "metrics.jsonl") if key in m}
    assert list(scores) == [event.step for event in events_in(tmp_path).Tensors(key)] == [160, 320]
    assert {line["level"] for line in read_lines(tmp_path / "episodes.jsonl")} == {MATCH}
    assert checkpoints.best_score(tmp_path / "checkpoints") == (max(scores.values()), RICH, [])

    best = checkpoints.load(tmp_path / "checkpoints", "best")
    train(Config(logdir=tmp_path, eval_levels=MATCH, total_environment_frames=480))
    (former,) = (tmp_path / "checkpoints" / "former-best").iterdir()
    assert checkpoints.load_latest(former.parent).score == best.score


def test_an_endless_evaluation_ends_with_the_time_and_is_not_counted_as_training(tmp_path):
    settings = {"eval_every": 160, "max_seconds": 5, **SMALL}
    assert train(Config(level_name=level("Endless"), logdir=tmp_path, **settings)).frames == 160
    before, last = read_lines(tmp_path / "metrics.jsonl")[-2:]
    counted_seconds = (last["steps"] - before["steps"]) / last["steps_per_second"]
    assert counted_seconds < (last["seconds"] - before["seconds"]) / 2


@pytest.mark.long
def test_an_endless_episode_is_named_and_training_goes_on(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 50)
    settings = {"eval_every": 160, "total_environment_frames": 480, **SMALL}
    assert train(Config(level_name=level("Endless"), logdir=tmp_path, **settings)).frames == 480
    assert capsys.readouterr().err.count("--max_episode_steps") == 1
    with pytest.raises(RunError, match="--max_episode_steps"):
        train(Config(mode="test", logdir=tmp_path))
    assert train(Config(mode="test", logdir=tmp_path, max_episode_steps=50)).mean_return == 0


def test_a_test_that_loses_episodes_counts_them_and_fails(tmp_path, capsys):
    fault = {"fault": "nan", "token": str(tmp_path / "token")}
    settings = {"env_kwargs": fault, "total_environment_frames": 16, **SMALL}
    train(Config(level_name=level("Faulty"), logdir=tmp_path / "run", **settings))
    (tmp_path / "token").touch()
    assert main(["--mode=test", f"--logdir={tmp_path / 'run'}"]) == 1
    assert re.search(r"lost\n\S+ +10 +6.00 +0.00 +1\n", capsys.readouterr().out)
    results = json.loads((tmp_path / "run" / "test.json").read_text())
    assert results["lost_episodes"] == results["levels"][level("Faulty")]["lost"] == 1


def test_a_video_has_a_picture_for_each_step(tmp_path):
    settings = {**SMALL, "num_actors": 2, "env_wrappers": "tests.toy_levels:cut_short"}
    settings |= {"torso": "shallow", "total_environment_frames": 64}
    train(Config(level_name="ALE/Breakout-v5", logdir=tmp_path, **settings))
    train(Config(mode="test", logdir=tmp_path, test_num_episodes=2, video=True))
    videos = list(tmp_path.glob("videos/*/*"))
    assert len(videos) == 2
    reader, pictures = cv2.VideoCapture(str(videos[0])), []
    while (picture := reader.read()[1]) is not None:
        pictures.append(picture)
    assert np.shape(pictures) == (4, 420, 320, 3)
    blue, _, red = pictures[0][118, 160].astype(int)  # The top row of bricks.
    assert red > blue + 50


def test_a_level_that_draws_nothing_is_refused_a_video(spoiled):
    with pytest.raises(UserError, match="draws no picture"):
        train(Config(mode="test", logdir=spoiled, video=True))


@pytest.mark.long
def test_the_exchanges_standard_error_allows_for_overlap(tmp_path):
    closes = np.exp(np.random.default_rng(0).normal(0, 0.02, 2000).cumsum())
    rows = (f"{1_700_000_000 + 60 * i},{c},{c},{c},{c},1" for i, c in enumerate(closes))
    (candles := tmp_path / "candles.csv").write_text("\n".join(["t,o,h,l,c,v", *rows]))
    settings = {"candles": candles, "num_workers": 1, "total_environment_frames": 1}
    train(Config(level_name="exchange", logdir=tmp_path / "run", **settings))
    tested = train(Config(mode="test", logdir=tmp_path / "run")).test["levels"]["exchange"]
    # Its 100 episodes come from 400 candles, which tell no more than two separate ones.
    assert tested["standard_error"] > np.std(tested["returns"], ddof=1) / np.sqrt(2)
