import numpy as np
import pytest
import tensorflow as tf

from impala.config.schema import Config
from impala.learner.algorithms.impala import impala_objective
from impala.networks.distributions import Categorical
from impala.networks.policy_network import AgentOutputs
from impala.specs.trajectory import Decision, Step, Trajectory

LOG_2 = np.log(2)


def column(values, dtype=tf.float32):
    return tf.cast(tf.constant(values)[:, None], dtype)


def objective(
    rewards, values, behaviour=None, terminated=(), invalid=(), logits=None, beyond=None, **settings
):
    """Returns the objective of one unroll under a uniform policy over two actions."""
    times = range(len(rewards))
    steps = Step(*[None] * len(Step._fields))._replace(
        reward=column(rewards),
        bonus=column([10 * t for t in times]),
        terminated=column([t in terminated for t in times], tf.bool),
        valid=column([t not in invalid for t in times], tf.bool),
    )
    log_probabilities = tf.math.log(column(behaviour or [0.5 for _ in times]))
    decisions = Decision(column([0 for _ in times], tf.int32), log_probabilities, None, None)
    policy = Categorical(tf.zeros([len(times), 1, 2]) if logits is None else logits)
    config = Config(**{"discounting": 0.5, "reward_clipping": "none", **settings})
    outputs = AgentOutputs(policy, column(values) if isinstance(values, list) else values, beyond)
    return impala_objective(outputs, Trajectory((), steps, decisions), config)


def flat(tensor):
    return pytest.approx(tensor.numpy().ravel().tolist(), abs=1e-5)


# A step, a time limit, the closing step's way out, a terminal step, then a step that bootstraps.
EPISODES = {
    "rewards": [99, 1, 2, 99, 3, 4],
    "values": [1, 2, 8, 5, 6, 10],
    "behaviour": [0.5, 0.5, 0.01, 0.5, 0.5, 0.01],
    "invalid": [3],
    "terminated": [4],
}


@pytest.mark.parametrize(("reduction", "scale"), [("sum", 1), ("mean", 1 / 4)])
def test_targets_and_losses_across_episode_ends(reduction, scale):
    result = objective(**EPISODES, loss_reduction=reduction, entropy_cost=0.1, baseline_cost=0.3)

    assert flat(result.vs) == [1 + (2 + 8 / 2) / 2, 2 + 8 / 2, 8, 3, 4 + 10 / 2]
    assert flat(result.pg_advantages) == [3, 4, 0, -2, 3]
    assert flat(result.log_rhos) == [0] * 5
    assert {name: float(loss) / scale for name, loss in result.losses.items()} == pytest.approx(
        {
            "policy_loss": 8 * LOG_2,
            "baseline_loss": 0.3 * 0.5 * (9 + 16 + 4 + 9),
            "entropy_loss": -0.1 * 4 * LOG_2,
        }
    )
    assert {name: float(value) for name, value in result.metrics.items()} == pytest.approx(
        {
            "entropy": LOG_2,
            "explained_variance": 1 - np.var([3, 4, -2, 3]) / np.var([4, 6, 3, 9]),
            "behaviour_kl": 0,
            "clipped_ratio_share": 0,
        },
        abs=1e-6,
    )


def test_only_valid_transitions_have_gradients():
    values, logits = tf.Variable(column(EPISODES["values"])), tf.Variable(tf.zeros([6, 1, 2]))
    with tf.GradientTape() as tape:
        result = objective(**{**EPISODES, "values": values}, logits=logits, baseline_cost=1)
    d_values, d_logits = tape.gradient(list(result.losses.values()), [values, logits])
    assert flat(d_values) == [-3, -4, 0, 2, -3, 0]
    assert flat(d_logits[..., 0]) == [-1.5, -2, 0, 1, -1.5, 0]


@pytest.mark.parametrize(
    ("settings", "vs", "advantages", "share"),
    [
        ({}, [0.5 + 0.25, 1], [0.75, 1], 0.5),
        ({"correction": "none", "clip_rho_threshold": 0.5}, [1.5, 1], [1.5, 1], 0),
        ({"clip_rho_threshold": None}, [0.5 + 0.5, 2], [1, 1], 0),
        ({"clip_pg_rho_threshold": 1.5}, [0.75, 1], [0.75, 1.5], 0.5),
        ({"vtrace_lambda": 0.5}, [0.5 + 0.125, 1], [0.75, 1], 0.5),
    ],
)
def test_off_policy_settings(settings, vs, advantages, share):
    result = objective([0, 1, 1], [0, 0, 0], behaviour=[1.0, 0.25, 0.5], **settings)
    assert flat(result.log_rhos) == [-LOG_2, LOG_2]
    assert flat(result.vs) == vs
    assert flat(result.pg_advantages) == advantages
    assert result.metrics["clipped_ratio_share"] == share
    assert float(result.metrics["behaviour_kl"]) == pytest.approx((-0.5 + 1) / 2)


@pytest.mark.parametrize(
    ("clipping", "expected"),
    [
        ("none", [-5, 0.5, 5]),
        ("abs_one", [-1, 0.5, 1]),
        ("soft_asymmetric", [-1.5 * np.tanh(1), 5 * np.tanh(0.1), 5 * np.tanh(1)]),
    ],
)
def test_rewards_are_scaled_then_clipped(clipping, expected):
    settings = {"reward_clipping": clipping, "reward_scale": 0.1, "discounting": 0}
    assert flat(objective([0, -50, 5, 50], [0] * 4, **settings).vs) == expected


def test_a_batch_with_nothing_valid_gives_zeros():
    result = objective([1, 1], [1, 2], invalid=[1], loss_reduction="mean")
    assert {float(x) for x in [*result.losses.values(), *result.metrics.values()]} == {0}


def test_means_beyond_their_bounds_cost_on_valid_transitions():
    losses = objective(**EPISODES, beyond=column([1, 2, 4, 8, 16, 32]), bounds_cost=0.5).losses
    assert losses["bounds_loss"] == 0.5 * (1 + 2 + 8 + 16)


@pytest.mark.parametrize(("shaping", "target"), [(0, 1 + 4 / 2), (1, 1 + 10 + 4 / 2)])
def test_a_bonus_joins_the_reward_under_shaping(shaping, target):
    assert flat(objective([0, 1], [0, 4], reward_shaping=shaping).vs) == [target]
