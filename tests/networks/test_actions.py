import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from benchmarks.synthetic import random_batch
from impala import Config
from impala.networks.actions import Actions
from impala.networks.layers import WeightStore
from impala.networks.policy_network import PolicyNetwork
from tests.networks.helpers import VECTOR, at

SEED, NO_MASK = tf.constant([1, 2]), tf.zeros([1, 0], tf.bool)
SPACES = [
    Discrete(3, start=-5),
    Box(np.float32([[0.1, -np.inf, 5]]), np.float32([[0.3, -2, np.inf]])),
    Box(-3, 3, (), np.int8),
    MultiDiscrete([[2, 3], [4, 1]], start=[[1, -1], [0, 9]]),
    MultiBinary([2, 2]),
    Tuple([Discrete(2), Box(-1, 1, (2,), np.float64)]),
    Dict(z=MultiBinary(1), a=Tuple([Discrete(4)])),
]


@pytest.mark.parametrize("core", ["none", "lstm"])
@pytest.mark.parametrize("space", SPACES, ids=str)
def test_actions_belong_to_their_space_and_the_learner_sees_the_same_policy(space, core):
    agent = PolicyNetwork(VECTOR, space, Config(torso="mlp", core=core, core_size=8))
    head = agent.named_weights()["policy/w"]
    head.assign(np.random.default_rng(0).standard_normal(head.shape))  # Often out of bounds.
    state, steps, _ = random_batch(agent, VECTOR, unroll_length=1, batch_size=30)
    replayed = agent.unroll(steps, state).policy

    sampled, greedy = (agent.act(at(steps, 0), state, seed)[:2] for seed in (SEED, None))
    for draw, log_probability in (sampled, greedy):
        actions = tf.nest.map_structure(np.array, agent.actions.for_environment(draw))
        assert all(at(actions, (row, ...)) in space for row in range(30))
        twice = tf.nest.map_structure(lambda part: tf.stack([part, part]), draw)
        np.testing.assert_allclose(replayed.log_probability(twice)[0], log_probability, atol=1e-4)
    assert np.all(greedy[1] >= sampled[1]) and np.any(greedy[1] > sampled[1])


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_the_entropy_is_the_mean_surprise_of_samples(space):
    actions = Actions(WeightStore(0), space)
    outputs = np.random.default_rng(0).standard_normal((1, actions.size), np.float32)
    policy = actions.distribution(tf.tile(outputs, [20_000, 1]), NO_MASK)
    surprise = -np.mean(policy.log_probability(policy.sample(SEED)))
    assert float(policy.entropy()[0]) == pytest.approx(surprise, abs=0.04)


def test_a_mask_covers_each_choice_of_a_composite_action():
    space = Dict(b=MultiDiscrete([2, 3]), c=Box(0, 1), a=Discrete(2))
    actions = Actions(WeightStore(0), space)
    mask = tf.tile([[False, True, True, False, False, False, True]], [50, 1])
    draw = actions.distribution(tf.zeros([50, actions.size]), mask).sample(SEED)
    assert np.all(draw["a"] == 1) and np.all(draw["b"].numpy() == [0, 2])


def test_only_a_mean_beyond_its_bound_overshoots():
    def overshoot(space, outputs):
        return Actions(WeightStore(0, False), space).overshoot(tf.constant(outputs))

    box = Box(np.float32([0, -np.inf, 5]), np.float32([8, np.inf, np.inf]))
    # In the network's units, the first axis spans -1 to 1, and the last begins at -1.
    outputs = [[9.0, 0.9, 1e6, 50], [9, -3, -1e6, -4], [9, 1.5, 0, -1]]
    assert overshoot(Tuple([Discrete(1), box]), outputs).numpy().tolist() == [0, 4 + 9, 0.25]
    assert overshoot(Discrete(1), [[9.0]]) is None


def test_an_integer_box_without_bounds_keeps_its_own_units():
    actions = Actions(WeightStore(0, False), Box(-np.inf, np.inf, (1,), np.int64))
    assert actions.for_environment(tf.constant([[3.0]])).numpy().tolist() == [[3]]
