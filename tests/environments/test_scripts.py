import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from impala import UserError
from impala.environments.games.scripts import common_script


def test_a_random_player_keeps_to_the_mask_and_the_dtypes_of_its_space():
    space = Tuple([Discrete(2, start=5, dtype=np.int32), MultiDiscrete([2, 3], np.int8)])
    act = common_script("random", space, np.random.default_rng(0))
    action = act(None, np.int8([0, 1, 1, 0, 0, 0, 1]))
    assert action in space and (action[0], action[1].tolist()) == (6, [0, 2])


def test_a_constant_player_takes_a_fraction_only_in_a_box():
    assert common_script("constant:0.5", Box(0, 1, (1,)), None)(None, None) == [0.5]
    with pytest.raises(UserError, match="plays no action"):
        common_script("constant:0.5", Discrete(2), None)
