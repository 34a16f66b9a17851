"""The tasks on which the default recipe is measured, and their targets over 100 test episodes."""

import re
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation, TransformReward

HERE = "benchmarks.peer_trainers.suite"
SUITE = {
    "CartPole-v1": 475,
    "Acrobot-v1": -85,
    "MountainCar-v0": -125,
    "MountainCarContinuous-v0": 85,
    "Pendulum-v1": -200,
    "LunarLander-v3": 230,
    "BipedalWalker-v3": 250,
    "Hopper-v5": 2300,
    "HalfCheetah-v5": 4000,
    "FrozenLake-v1": 0.7,
    "MiniGrid-DoorKey-5x5-v0": 0.9,
    "MiniGrid-KeyCorridorS3R1-v0": 0.9,
    "MinAtar/Breakout-v1": 20,
    f"{HERE}:Inventory": 1.15e6,
}
# Those that SAC can play too.
CONTINUOUS = set(filter(re.compile("Continuous|Pendulum|Walker|-v5|Inventory").search, SUITE))


class Inventory(gymnasium.Env):
    """Weekly orders with a lead time of two and seasonal demand, in a business's own units."""

    observation_space = Box(0, 50_000, (4,), np.float32)
    action_space = Box(0, 3000, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.week, self.stock, self.coming = 0, 2000.0, [1000.0, 1000.0]
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        order = float(action[0])
        self.stock += self.coming[0]
        self.coming = [self.coming[1], order]
        demand = max(0.0, self.np_random.normal(self._expected_demand(), 200))
        sold = min(demand, self.stock)
        self.stock -= sold
        self.week += 1
        profit = 50 * sold - 25 * order - 4 * self.stock - 10 * (demand - sold)
        return self._observe(), profit, False, self.week == 52, {}

    def _expected_demand(self) -> float:
        return 1000 + 500 * np.sin(2 * np.pi * self.week / 26)

    def _observe(self) -> np.ndarray:
        shown = min(self.stock, 50_000), *self.coming, self._expected_demand()
        return np.array(shown, np.float32)


def large_rewards(env: gymnasium.Env) -> gymnasium.Env:
    return TransformReward(env, lambda reward: 1e4 * reward)


def small_rewards(env: gymnasium.Env) -> gymnasium.Env:
    return TransformReward(env, lambda reward: 1e-3 * reward)


def slow(env: gymnasium.Env) -> gymnasium.Env:
    def wait(reward: float) -> float:
        time.sleep(0.005)
        return reward

    return TransformReward(env, wait)


def shifted_observations(env: gymnasium.Env) -> gymnasium.Env:
    """Each value gets a unit of its own, from a thousandth to a thousand, and an offset."""
    space = Box(-np.inf, np.inf, env.observation_space.shape, np.float32)
    units = np.logspace(-3, 3, space.shape[0], dtype=np.float32)
    return TransformObservation(env, lambda seen: units * (seen + 100), space)
