"""The losses of PPO, DQN, SAC and the policy gradients, against sums worked by hand."""

import numpy as np
import pytest
import tensorflow as tf

from impala.config.schema import Config
from impala.learner.algorithms.dqn import dqn_objective
from impala.learner.algorithms.policy_gradient import actor_critic_objective
from impala.learner.algorithms.ppo import PpoTargets, ppo_objective, ppo_targets
from impala.learner.algorithms.sac import SacTerms, sac_objective
from impala.learner.losses import ActionStatistics
from impala.learner.replay import Transition
from impala.networks.distributions import Categorical, EpsilonGreedyDistribution, SquashedGaussian
from impala.networks.policy_network import AgentOutputs
from impala.specs.trajectory import Decision, Trajectory, bare_step
from tests.learner.test_objective import column, flat


def taken(log_probabilities, values):
    ones = tf.ones_like(log_probabilities)
    return ActionStatistics(ones, log_probabilities, 0 * ones, None, values)


@pytest.mark.parametrize("behaviour", [0.5, 1.0])
def test_ppo_advantages_are_gae_weighed_by_the_truncated_ratio(behaviour):
    yes = column([True] * 4, tf.bool)
    steps = bare_step(None, None, reward=column([0, 1, 2, 6]), valid=yes, terminated=~yes)
    chances = column([0.5, behaviour, 0.25, 0.5])
    decisions = Decision(column([0] * 4, tf.int32), tf.math.log(chances), None, None)
    outputs = AgentOutputs(Categorical(tf.zeros([4, 1, 2])), column([0, 0, 0, 4]))
    config = Config(discounting=0.5, vtrace_lambda=0.5, reward_clipping="none")
    targets = ppo_targets(outputs, Trajectory((), steps, decisions), config)

    rhos = np.array([1, 0.5 / behaviour, 1])
    advantages = np.array([1 + 0.25 * rhos[1] * (2 + 0.25 * 8), 2 + 0.25 * 8, 6 + 0.5 * 4])
    assert flat(targets.returns) == (rhos * advantages).tolist()
    centred = rhos * (advantages - np.average(advantages, weights=rhos))
    assert flat(targets.advantages) == (centred / centred.std()).tolist()


def test_a_ratio_has_no_gradient_beyond_the_clip_unless_it_went_the_wrong_way():
    log_ratios, zeros = tf.Variable(tf.math.log(column([1.5, 1.5, 0.5, 0.5, 1.1]))), column([0] * 5)
    targets = PpoTargets(zeros, column([1, -1, 1, -1, 1]), zeros)
    with tf.GradientTape() as tape:
        objective = ppo_objective(taken(log_ratios, zeros), targets, Config())
    assert flat(tape.gradient(objective.losses["policy_loss"], log_ratios)) == [
        0,
        1.5,
        -0.5,
        0,
        -1.1,
    ]
    assert objective.metrics["clipped_ratio_share"] == 0.8


def test_the_critic_has_a_huber_loss_and_none_of_the_policy_gradient():
    logs, values = tf.Variable(column([-1, -1])), tf.Variable(column([0, 0]))
    with tf.GradientTape() as tape:
        config = Config(baseline_cost=1)
        losses = actor_critic_objective(taken(logs, values), column([0.5, -3]), config).losses
    assert losses["baseline_loss"] == 0.125 + 2.5
    d_logs, d_values = tape.gradient(list(losses.values()), [logs, values])
    assert flat(d_logs) == [-0.5, 3] and flat(d_values) == [-0.5, 1]


@pytest.mark.parametrize(
    ("double", "baseline", "allowed", "error"),
    [
        (False, None, [1, 1, 1], 1 + 0.5 * 30 - 2),
        (False, None, [1, 1, 0], 1 + 0.5 * 20 - 2),
        (True, None, [1, 1, 1], 1 + 0.5 * 10 - 2),
        (True, None, [0, 1, 1], 1 + 0.5 * 20 - 2),
        (False, 7.0, [1, 1, 1], 1 + 0.5 * (7 + 30 - 20) - (7 + 2 - 3)),
    ],
)
def test_dqn_targets(double, baseline, allowed, error):
    def outputs(*rows):
        policy = EpsilonGreedyDistribution(
            tf.constant(rows, tf.float32)[:, None], np.array(allowed, bool), 0.1
        )
        return AgentOutputs(policy, baseline and tf.fill([len(rows), 1], baseline))

    own = outputs(*[[1, 2, 6], [9, 5, 0]][: 1 + double])
    sample = Transition(None, [1], 1.0, 0.5, None)
    objective = dqn_objective(own, outputs([10, 20, 30]), sample, 0.25)
    assert flat(objective.errors) == [error] and objective.losses["q_loss"] == 0.25 * error**2


@pytest.mark.parametrize(("epsilon", "chances"), [(0.2, [0.1, 0.9, 0]), (0.0, [0, 1, 0])])
def test_exploration_keeps_to_the_mask(epsilon, chances):
    policy = EpsilonGreedyDistribution(
        tf.tile([[1.0, 2, 3]], [5000, 1]), np.array([1, 1, 0], bool), epsilon
    )
    drawn = np.bincount(policy.sample(tf.constant([0, 0])), minlength=3) / 5000
    assert drawn == pytest.approx(chances, abs=0.02) and not drawn[2]
    assert np.isfinite(policy.entropy()).all()


def test_each_of_sacs_losses_moves_only_its_own_part():
    values, drawn, after = (
        tf.Variable([[a], [b]]) for a, b in ((1.0, 3.0), (5.0, 4.0), (8.0, 9.0))
    )
    logs, next_logs, log_temperature = tf.Variable([-3.0]), tf.Variable([1.0]), tf.Variable(0.0)
    log_temperature.assign(np.log(2))
    terms = SacTerms(values, drawn, logs, after, next_logs)
    with tf.GradientTape() as tape:
        sample = Transition(None, None, np.float32([1]), np.float32([0.5]), None)
        total = sum(sac_objective(terms, sample, log_temperature, -1.0).losses.values())
    found = tape.gradient(total, [*terms, log_temperature], unconnected_gradients="zero")
    target = 1 + 0.5 * (8 - 2 * 1)
    expected = [1 - target, 3 - target, 0, -1, 2, 0, 0, 0, 3 - -1]
    assert np.concatenate([np.ravel(x) for x in found]).tolist() == pytest.approx(expected)


def test_a_squashed_gaussian_is_the_density_of_its_draws():
    outputs = tf.tile([[0.5, -0.7]], [20_000, 1])
    policy, grid = SquashedGaussian(outputs, [1]), np.linspace(-1, 1, 20_000, dtype=np.float32)
    chances = np.exp(policy.log_probability(grid[:, None])) * (2 / len(grid))
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    assert (chances * grid).sum() == pytest.approx(np.mean(policy.sample([1, 2])), abs=0.01)
