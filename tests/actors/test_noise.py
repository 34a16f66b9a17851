"""`noise_correlation`, as the learner gets it from real workers."""

import numpy as np
import pytest
import tensorflow as tf

from impala import Config
from impala.actors.noise import correlated_draw
from impala.networks.distributions import Categorical, Gaussian, Joint
from impala.train import train
from tests.pipeline import batches, network_of, pipeline, read_lines, set_weights

SETTINGS = {"algorithm": "appo", "noise_correlation": 0.8, "step_cost": "low", "num_workers": 2}
SETTINGS |= {"initial_log_deviation": 0, "num_actors": 64, "batch_size": 64, "unroll_length": 32}
DRIFT = {"level_name": "tests.recovery.levels:Drift-v0", "env_kwargs": {"box": True}}
GAME = {"level_name": "pettingzoo:mpe/simple_spread-v4", "opponents": ["delta_uniform"]}
GAME |= {"env_kwargs": {"continuous_actions": True, "max_cycles": 12}}


@pytest.mark.parametrize(
    ("level", "use_xla"),
    [(DRIFT, False), (DRIFT, True), pytest.param(GAME, False, marks=pytest.mark.long)],
    ids=["plain", "xla", "game"],
)
def test_noise_lasts_within_an_episode_keeps_its_size_and_fades(tmp_path, level, use_xla):
    with pipeline(tmp_path, use_xla, **SETTINGS, **level) as (trainer, _, _):
        # Every mean is 0 and every deviation 1, so a draw is its noise.
        set_weights(trainer, lambda _, weight: np.zeros_like(weight))
        weights = network_of(trainer).named_weights()
        for updates, expected in (0, 0.8), (50, 0.4), (500, 0):
            trainer.source.set_weights("default", weights, updates)
            batch = next(x for x in batches(trainer, 9) if (x.decisions.version == updates).all())
            # In a game, an episode's last step has no decision.
            decided = batch.decisions.log_probability != 0
            noise, first = batch.decisions.action, batch.steps.first[1:]
            products, variance = (noise[1:] * noise[:-1]).mean(-1), noise[decided].var()
            within = ~first & decided[1:] & decided[:-1]
            assert products[within].mean() / variance == pytest.approx(expected, abs=0.06)
            before = np.where(decided[1:-1, :, None], noise[1:-1], noise[:-2])
            across = (noise[2:] * before).mean(-1)[first[1:]]
            assert across.all() and across.mean() == pytest.approx(0, abs=0.25)
            assert variance == pytest.approx(1, abs=0.2)
            density = -0.5 * (noise[decided] ** 2 + np.log(2 * np.pi)).sum(-1)
            np.testing.assert_allclose(batch.decisions.log_probability[decided], density, rtol=1e-5)


def test_only_the_boxes_of_an_action_are_correlated_and_about_their_means():
    means, seed = tf.constant([[3.0, -3.0]] * 2), tf.constant([1, 2])
    parts = [Categorical(tf.zeros([2, 5])), Gaussian(means, tf.zeros(2), [1, 2])]
    policy, last = Joint({"a": 0, "b": 0}, parts), [tf.constant([[[1, 2.0]], [[np.nan, 9]]])]
    draw, (noise,) = correlated_draw(policy, seed, last, tf.constant([0.6, 0]))
    plain = policy.sample(seed)
    fresh = plain["b"] - means[:, None]
    np.testing.assert_array_equal(draw["a"], plain["a"])
    np.testing.assert_allclose(noise, [0.6 * last[0][0] + 0.8 * fresh[0], fresh[1]], atol=1e-6)
    np.testing.assert_allclose(draw["b"], means[:, None] + noise)


@pytest.mark.long
def test_by_default_the_first_episodes_find_a_flag_that_independent_noise_misses(tmp_path):
    """A test plays as the exported policy would, and one such episode in 100 gets there."""
    level = {"level_name": "MountainCarContinuous-v0", "logdir": tmp_path, "deterministic": True}
    train(Config(**level, stop_at_frames=2048))
    assert train(Config(mode="test", logdir=tmp_path, test_num_episodes=32)).mean_return < -35
    train(Config(logdir=tmp_path, stop_at_frames=62_000))  # No time limit has come yet.
    assert len(read_lines(tmp_path / "episodes.jsonl")) >= 10
