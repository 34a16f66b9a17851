"""Real learning, through real workers, on tasks with known answers."""

import json

import numpy as np
import pytest

from impala import Config
from impala.train import train
from tests.pipeline import batches, learn, network_of, pipeline, read_lines
from tests.toy_levels import level

pytestmark = pytest.mark.long


def learn_cartpole(logdir, **settings):
    train(Config(level_name="CartPole-v1", logdir=logdir, target_return=300, **settings))
    episodes = read_lines(logdir / "episodes.jsonl")
    assert np.mean([episode["return"] for episode in episodes[:100]]) < 40
    assert np.mean([episode["return"] for episode in episodes[-100:]]) >= 290
    assert all(episode["return"] == episode["length"] <= 500 for episode in episodes)
    assert episodes[-1]["frames"] < 1e6
    return episodes


@pytest.mark.extended
def test_cartpole_learns_on_single_environments(tmp_path):
    learn_cartpole(tmp_path, native_vector_env=False)


def test_cartpole_learns_with_no_flags_and_the_test_agrees(tmp_path):
    learn_cartpole(tmp_path)
    train(Config(mode="test", logdir=tmp_path, test_num_episodes=100))
    result = json.loads((tmp_path / "test.json").read_text())["levels"]["CartPole-v1"]
    assert len(result["returns"]) == 100
    # Three standard errors, since at two a sound run would fail now and then.
    assert result["mean"] >= max(200, 300 - 3 * result["standard_error"])


@pytest.mark.parametrize(("core", "low", "high"), [("lstm", 0.95, 1.0), ("none", 0.4, 0.6)])
def test_a_memory_task_needs_the_lstm(tmp_path, core, low, high):
    settings = {"core": core, "core_size": 32, "learning_rate": 0.005, "num_workers": 1}
    # Episodes of 6 steps straddle unrolls of 8.
    sizes = {"num_actors": 32, "batch_size": 32, "unroll_length": 8}
    with pipeline(tmp_path, level_name=level("Recall"), **settings, **sizes) as (trainer, pool, _):
        learn(trainer, 200)
    assert low <= np.mean([episode.episode_return for episode in pool.episodes][-1000:]) <= high


def test_appo_learns_the_memory_task_too(tmp_path):
    settings = {"algorithm": "appo", "core": "lstm", "core_size": 32, "num_workers": 1}
    sizes = {"num_actors": 32, "batch_size": 32, "unroll_length": 8, "minibatches": 2}
    with pipeline(tmp_path, level_name=level("Recall"), **settings, **sizes) as (trainer, pool, _):
        learn(trainer, 120)
    assert np.mean([episode.episode_return for episode in pool.episodes][-500:]) > 0.85


@pytest.mark.parametrize(("correction", "expected"), [("vtrace", 3.0), ("none", 1.5)])
def test_at_a_lag_of_20_only_vtrace_finds_the_true_value(tmp_path, correction, expected):
    """The learner's policy is switched every 20 updates, so the actor always has the other one.

    Left alone, a policy settles and the lag stops mattering. Always choosing 1 is worth 3, and the
    coin flips that the actor makes meanwhile are worth 1.5.
    """
    settings = {"forced_policy_lag": 20, "correction": correction, "discounting": 1}
    settings |= {"optimizer": "rmsprop", "learning_rate": 1, "max_gradient_norm": None}
    sizes = {"num_actors": 64, "batch_size": 64, "num_workers": 1, "unroll_length": 12}
    with pipeline(tmp_path, level_name=level("Chain"), mlp_sizes=(), **settings, **sizes) as run:
        trainer, _, _ = run
        weights = network_of(trainer).named_weights()
        for update, batch in enumerate(batches(trainer, 80)):
            weights["policy/w"].assign(np.zeros((4, 2)))
            weights["policy/b"].assign([0.0, 30.0 * (update // 20 % 2)])
            lag = trainer.update(batch)["policy_lag"]
    assert lag == pytest.approx(20, abs=0.1)
    assert float(weights["baseline/w"][0, 0] + weights["baseline/b"][0]) == pytest.approx(
        expected, abs=0.25
    )
