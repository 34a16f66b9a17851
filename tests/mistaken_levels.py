"""Environments with the habits and the mistakes of users' own. None is registered."""

import fcntl
import os
import random
import signal
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from tests.toy_levels import Toy


class Ten(Toy):
    def play(self, action):
        return self.pay(action), self.time == 10, False

    def pay(self, action):
        return 1.0


class OldReset(Ten):
    def reset(self):
        return super().reset()[0]


class BareReset(Ten):
    def reset(self, **options):
        return super().reset()[0]


class OldStep(Ten):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class ArrayReward(Ten):
    def __init__(self, size=1):
        self.size = size

    def pay(self, action):
        return np.full(self.size, 0.5)


class Misshapen(Ten):
    def show(self):
        return np.zeros(1 + (self.time == 7))


class Raises(Ten):
    def pay(self, action):
        return 1 / (6 - self.time)


class RaisesOnce(Ten):
    def __init__(self, token, dies=False):
        self.token, self.dies = Path(token), dies

    def pay(self, action):
        if self.time == 5 and self.token.exists():
            self.token.unlink()
            if self.dies:
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError("The simulator went away.")
        return 1.0


class PlaysOnce(Ten):
    steps = 0

    def pay(self, action):
        self.steps += 1
        if self.steps > 10:
            raise OSError("The simulator has gone.")
        return 1.0


class LateMask(Ten):
    """From the fifth step on, it allows one option of each choice, and insists on it."""

    action_space = Tuple([Discrete(3, start=-1), Box(0, 1), MultiDiscrete([2, 2])])

    def info(self):
        return {"action_mask": np.array([0, 0, 1, 1, 0, 0, 1])} if self.time == 5 else {}

    def pay(self, action):
        assert self.time <= 5 or (action[0], *action[2]) == (1, 0, 1)
        return 1.0


class OnePerProcess(Ten):
    is_loaded = False

    def __init__(self):
        if OnePerProcess.is_loaded:
            raise RuntimeError("Loaded twice.")
        OnePerProcess.is_loaded = True

    def close(self):
        OnePerProcess.is_loaded = False


class NeedsIndex(Ten):
    """Pays its index. As with a port, no two open copies can have the same `lock`."""

    def __init__(self, lock, index):
        self.index, self.lock = index, Path(lock).open("w")  # noqa: SIM115
        fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def pay(self, action):
        if self.np_random.random() < 0.01:
            raise OSError("Now it has to be built again.")
        return self.index / 10

    def close(self):
        self.lock.close()


class Draws(Ten):
    def __init__(self, source):
        self.source = source

    def pay(self, action):
        generators = {"own": self.np_random, "global": random, "fresh": np.random.default_rng()}
        return generators[self.source].random() if self.source else 1.0


class Unscaled(Ten):
    def show(self):
        return np.array([500 * self.time], np.float32)

    def pay(self, action):
        return 1000
