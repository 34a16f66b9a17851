"""APPO's indifference to units, and its controllers."""

import math

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

from impala import Config
from impala.environments.families import preset
from impala.learner.algorithms import build_network
from impala.learner.algorithms.appo import Appo
from impala.learner.algorithms.ppo import value_targets
from impala.learner.controllers import EntropyController, StepSizeController
from impala.learner.losses import LossSettings
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Decision, Step, Trajectory, bare_step

SPACES = Spaces(Box(-np.inf, np.inf, (3,)), Box(-1, 1, (1,)), False)


def batch(random, reward_unit, scale, shift):
    """A reward is for acting like the first value shown. The third never varies."""
    shape = 9, 16
    seen = random.standard_normal((*shape, 3)) * [1, 1, 0]
    actions = random.standard_normal((*shape, 1), np.float32)
    rewards = np.roll(3 - np.abs(actions - seen[..., :1])[..., 0], 1, 0)
    ends, zeros = random.random(shape) < 0.2, np.zeros(shape, np.int32)
    seen, rewards = np.float32(seen * scale + shift), np.float32(rewards * reward_unit)
    flags = ends, ends, zeros > 0, zeros == 0, np.zeros((*shape, 0), bool)
    log_probabilities = -0.5 * (actions[..., 0] ** 2 + np.float32(math.log(2 * math.pi)))
    decisions = Decision(actions, log_probabilities, zeros, np.int64(zeros))
    return Trajectory((), Step(seen, actions, rewards, *flags, zeros), decisions)


def test_other_units_give_the_same_policy():
    config = Config(algorithm="appo", torso="mlp", mlp_sizes=[16], epochs=2, minibatches=2)
    config = config.replace(learning_rate=0.01).over(preset("Pendulum-v1", "appo"))
    appo = Appo(build_network(SPACES, config), config)
    variables = [*appo.model.named_weights().values(), *appo.named_state().values()]
    at_first = [variable.numpy() for variable in variables]

    def means_after_training(*units):
        for variable, value in zip(variables, at_first, strict=True):
            variable.assign(value)
        random = np.random.default_rng(0)
        for _ in range(5):
            appo.run_minibatches(batch(random, *units))
        steps = tf.nest.map_structure(tf.constant, batch(random, *units).steps)
        return appo.model.unroll(steps, ()).policy.mode().numpy().ravel(), steps

    plain, steps = means_after_training(1, 1, 0)
    assert np.corrcoef(plain, np.ravel(steps.observation[..., 0]))[0, 1] > 0.7
    for units in (
        (1e4, 1, 0),
        (1e-3, 1, 0),
        (1, np.array([1e-5, 1e4, 1]), np.array([1e-3, -1e6, 0])),
    ):
        np.testing.assert_allclose(means_after_training(*units)[0], plain, atol=0.02 * plain.std())


def test_policy_lag_does_not_take_the_credit_from_a_late_reward():
    """The actors are one update behind, at a KL divergence of 0.03."""
    settings = Config(**preset("LunarLander-v3", "appo")).select(LossSettings)
    shape, distance = (21, 20_000), math.sqrt(2 * 0.03)
    log_rhos = np.random.default_rng(0).normal(-0.03, distance, shape).astype(np.float32)[1:]
    rewards, never = np.zeros(shape, np.float32), np.zeros(shape, bool)
    rewards[-1] = 1
    steps = bare_step((), (), reward=rewards, valid=~never, terminated=never)
    credit = np.mean(value_targets(tf.zeros(shape), log_rhos, steps, settings)[0])
    assert credit == pytest.approx((settings.discounting * settings.vtrace_lambda) ** 19, rel=0.05)


@pytest.mark.parametrize("start", [0, 9, 24])
def test_a_trace_is_cut_at_1_only_in_an_unroll_where_it_would_explode(start):
    """Of 32 ratios, 3 in a row are 2 in the first unroll, and 8 in the second. The rest are 0.5."""
    config = Config(max_importance_weight=2, discounting=1, vtrace_lambda=1)
    ratios, rewards = np.full((32, 2), 0.5, np.float32), np.zeros((33, 2), np.float32)
    for column, length in enumerate([3, 8]):
        ratios[start : start + length, column], rewards[start + length, column] = 2, 1
    never = np.zeros(rewards.shape, bool)
    steps = bare_step((), (), reward=rewards, valid=~never, terminated=never)
    targets = value_targets(0 * rewards, np.log(ratios), steps, config.select(LossSettings))
    assert targets[start].numpy() == pytest.approx([2**3, 2], rel=1e-5)


def test_ratios_on_both_sides_of_an_episodes_end_do_not_make_one_trace():
    config = Config(max_importance_weight=2, discounting=1, vtrace_lambda=1)
    ends = (np.arange(7) % 3 == 0)[:, None]
    steps = bare_step((), (), reward=np.float32(ends), valid=np.ones_like(ends), terminated=ends)
    log_rhos, settings = np.full((6, 1), math.log(2), np.float32), config.select(LossSettings)
    targets = value_targets(tf.zeros(ends.shape), log_rhos, steps, settings)
    assert np.ravel(targets) == pytest.approx([8, 4, 2] * 2, rel=1e-5)


def test_the_targets_of_old_unrolls_stay_in_the_range_of_their_rewards():
    """The policy now favours every action that was taken, so each ratio is at its limit."""
    config = Config(algorithm="appo", torso="mlp", mlp_sizes=[16], epochs=1, minibatches=1)
    config = config.over(preset("Pendulum-v1", "appo"))
    appo = Appo(build_network(SPACES, config), config)
    old = batch(np.random.default_rng(0), 1, 1, 0)
    never, chances = np.zeros_like(old.steps.first), old.decisions.log_probability
    steps = old.steps._replace(reward=np.ones_like(chances), first=never, terminated=never)
    appo.run_minibatches(Trajectory((), steps, old.decisions._replace(log_probability=chances - 5)))
    # A step has from 1 to 8 rewards ahead of it, and each counts twice.
    assert 4.5 < float(appo.named_state()["popart/mean"][0]) < 2 * 4.5


@pytest.mark.parametrize(("target", "expected"), [(0.02, 0.1), (0, 1), (1e3, 3), (1e-9, 0.01)])
def test_the_step_size_settles_where_the_divergence_meets_its_target(target, expected):
    controller, factor = StepSizeController(target), 1.0
    for _ in range(30):
        factor = controller.adapt(kl=2 * factor**2)
    assert float(controller.factor) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("frames_share", "nats"), [(0, 0.5), (0.5, 1.5)])
def test_the_entropy_of_a_greedy_learner_follows_the_floor(frames_share, nats):
    """This learner would lose a tenth of a nat in each update, unless the bonus stops it."""
    controller, entropy = EntropyController(True, continuous_size=2, decay_updates=None), 3.0
    for update in range(101):
        cost = controller.adapt(entropy, update, frames_share / 100)
        entropy += 2 * (0.5 * cost - 0.1)
    assert entropy == pytest.approx(3 - 2 * nats, abs=0.1)
    assert controller.adapt(entropy, 101, share=1e-9) < cost + 0.01  # The budget has grown.


def test_after_its_decay_updates_the_floor_follows_only_the_frames():
    controller, entropy = EntropyController(True, 0, decay_updates=30), 1.0
    for update in range(331):
        entropy *= math.exp(0.5 * controller.adapt(entropy, update, share=1 / 900) - 0.1)
    assert math.log(entropy) == pytest.approx(-1 - 3 * 300 / 900, abs=0.05)


def test_an_entropy_above_the_floor_costs_nothing_and_nor_does_any_if_it_is_off():
    above, off = EntropyController(True, 0, None), EntropyController(False, 0, None)
    assert [above.adapt(0.69, update, 0) for update in range(5)] == pytest.approx([0] * 5, abs=1e-6)
    assert [off.adapt(0.69 / 2**update, update, 0) for update in range(5)] == [0] * 5
