"""Spaces and agents that the network and learner tests share."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from impala.config.schema import Config
from impala.networks.policy_network import PolicyNetwork

VECTOR = spaces.Box(-10, 10, (4,))


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def lab(height, width):
    return spaces.Tuple((image(height, width, 3), spaces.Text(16, min_length=0)))


def build(space, dtype=tf.float32, for_acting=False, actions=3, **settings):
    """Returns an agent whose weights are perturbed, so that zero biases hide no mistake."""
    config = Config(**{"torso": "auto", "core": "none", "core_size": 8, **settings})
    agent = PolicyNetwork(space, spaces.Discrete(actions), config, dtype)
    random = np.random.default_rng(0)
    for name, weight in agent.named_weights().items():
        if name.endswith("/b") or name == "policy/w":
            weight.assign_add(0.1 * random.standard_normal(weight.shape, np.float32))
    if for_acting:
        learner_agent, agent = (
            agent,
            PolicyNetwork(space, spaces.Discrete(actions), config, dtype, True),
        )
        tf.function(lambda: agent.load_weights(learner_agent.named_weights()), autograph=False)()
    return agent, config


def at(nest, index):
    return tf.nest.map_structure(lambda x: x[index], nest)


def assert_near(actual, expected, tolerance):
    """Compares whole arrays by relative distance, which suits rounded sums."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)
