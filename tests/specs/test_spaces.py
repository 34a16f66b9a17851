import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple

from benchmarks.synthetic import random_batch
from impala import Config
from impala.networks.policy_network import PolicyNetwork
from impala.specs.spaces import Spaces


def stored(observation):
    return Spaces.from_json(
        json.loads(json.dumps(Spaces(observation, Discrete(2), False).to_json()))
    )


def test_nests_survive_storing():
    parts = [Discrete(3, start=-1), Text(9, min_length=0), Box(-np.inf, np.inf, (2,), np.float64)]
    space = Dict(b=Tuple(parts), a=Box(0, 255, (4, 4), np.uint8))
    assert stored(space).observation == space


@pytest.mark.parametrize("torso", ["mlp", "shallow"])
def test_flags_reach_the_network_as_strongly_as_pixels(torso):
    def values(top):
        space = stored(Box(0, top, (20, 20, 1), np.uint8)).observation
        agent = PolicyNetwork(space, Discrete(2), Config(torso=torso, core="none"))
        steps = random_batch(agent, space, 1, 1).steps
        full = tf.fill(steps.observation.shape, np.uint8(top))
        return agent.unroll(steps._replace(observation=full), ()).baseline.numpy()

    np.testing.assert_allclose(values(1), values(255), rtol=1e-3)
    assert abs(values(1)).min() > 1e-3
