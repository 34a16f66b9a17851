"""Levels in a module without TensorFlow, which workers import quickly."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Colours(gymnasium.Env):
    observation_space = spaces.Dict(
        stack=spaces.Box(0, 255, (4, 36, 40, 3), np.uint8), position=spaces.Box(-1, 1, (4,))
    )
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), action == 0, False, {}


gymnasium.register("StackedColours-v0", Colours)
