"""Small environments whose right answers are known. Use them as `tests.toy_levels:Name-v0`."""

import os
import signal
import sys
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple


def register(cls):
    gymnasium.register(f"{cls.__name__}-v0", cls)
    return cls


def level(name):
    return f"tests.toy_levels:{name}-v0"


class Toy(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (1,), np.float32)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return self.show(), self.info()

    def step(self, action):
        self.time += 1
        reward, terminated, truncated = self.play(action)
        return self.show(), reward, terminated, truncated, self.info()

    def begin(self):
        pass

    def show(self):
        return np.array([self.time], np.float32)

    def info(self):
        return {}


@register
class Scripted(Toy):
    """Plays two episodes in turn, whatever the actions."""

    # A first observation, then (observation, reward, ending) for each step.
    EPISODES = (
        (1, [(2, 3.0, ""), (4, 5.0, "life"), (999, 7.0, "terminated")]),
        (10, [(20, 100.0, ""), (40, 200.0, "truncated")]),
    )
    episodes = 0

    def begin(self):
        self.position, self.script = self.EPISODES[self.episodes % 2]
        self.episodes += 1
        self.ending = ""

    def play(self, action):
        self.position, reward, self.ending = self.script[self.time - 1]
        return reward, self.ending == "terminated", self.ending == "truncated"

    def show(self):
        return np.array([self.position], np.float32)

    def info(self):
        return {"life_lost": self.ending == "life", "position": self.position}


@register
class Echo(Toy):
    """Shows noise and the action that it received, and ends at random, either way."""

    observation_space = Dict(noise=Box(-1, 1, (3,)), rest=Tuple([Discrete(4, start=-1)]))
    action_space = Discrete(3)

    def begin(self):
        self.received = -1

    def play(self, action):
        self.received = action
        time.sleep(0.002 * self.np_random.random())  # Workers finish in no fixed order.
        chance = self.np_random.random()
        return self.np_random.normal(), chance < 0.08, chance > 0.92

    def show(self):
        return {"rest": (self.received,), "noise": self.np_random.uniform(-1, 1, 3)}


@register
class Recall(Toy):
    """Shows a cue once, and pays for repeating it five steps later."""

    def begin(self):
        self.cue = int(self.np_random.integers(2))

    def play(self, action):
        return float(self.time == 6 and action == self.cue), self.time == 6, False

    def show(self):
        return np.array([0 if self.time else 2 * self.cue - 1], np.float32)


@register
class Chain(Toy):
    """Three steps that each pay the action, so a policy's value is 3 times its chance of a 1."""

    observation_space = Discrete(4)

    def play(self, action):
        return float(action), self.time == 3, False

    def show(self):
        return self.time


@register
class Masked(Toy):
    """Allows one action of five at a time, and refuses the others."""

    action_space = Discrete(5)

    def play(self, action):
        assert action == (self.time - 1) % 5
        return 1.0, self.time == 7, False

    def info(self):
        return {"action_mask": np.arange(5) == self.time % 5}


@register
class Sleepy(Toy):
    def __init__(self, seconds=0.01):
        self.seconds = seconds

    def play(self, action):
        time.sleep(self.seconds)
        return 1.0, self.time == 10, False


@register
class Faulty(Toy):
    """Counts its steps, and fails at the third: always, or only while it can claim `token`."""

    def __init__(self, fault, token=None):
        self.fault, self.token = fault, token

    def play(self, action):
        if self.time == 3 and self.claim_token():
            if self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            return np.nan, False, False
        return 1.0, self.time == 6, False

    def claim_token(self):
        try:
            return self.token is None or Path(self.token).unlink() is None
        except FileNotFoundError:
            return False


@register
class Witness(Toy):
    """Tells, through `info`, where it runs."""

    seen: ClassVar = []

    def play(self, action):
        self.seen.append(action)
        return 1.0, self.time == 4, False

    def info(self):
        return {"pid": os.getpid(), "tensorflow": "tensorflow" in sys.modules}
