"""Environments in which any slip of a rebuilt episode shows, and that fail when told to."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from impala import Callback
from tests.toy_levels import Toy, register


@register
class Drift(Toy):
    """Its place sums its actions, its noise and the wind. Episodes end at random, either way.

    Each file in the folder `faults` is named for a fault and an episode's step, and is used once.
    """

    action_space = Discrete(3)

    def __init__(self, faults=None, image=False, box=False, chance=0.04, noise="own"):
        self.faults, self.chance, self.noise, self.wind = faults, chance, noise, 0.0
        parts = {"place": Box(-np.inf, np.inf, (2,))}
        # An odd size, which is large enough for the observation store.
        self.observation_space = Dict(
            parts | {"image": Box(0, 255, (35, 35), np.uint8)} if image else parts
        )
        self.action_space = Box(0, 2, (2,)) if box else self.action_space
        self.episodes = 0

    def blow(self, wind):
        self.wind = wind

    def begin(self):
        self.episodes += 1
        self.place = self.np_random.normal() + self.episodes * (self.noise == "kept")
        self.fail()

    def play(self, action):
        random = np.random if self.noise == "global" else self.np_random
        self.place += 0.1 * (np.mean(action) - 1 + random.normal() + self.wind)
        self.fail()
        ending = self.np_random.random()
        return -abs(self.place), ending < self.chance, ending > 1 - self.chance

    def show(self):
        shown = {"place": np.array([self.place, self.time / 100], np.float32)}
        if "image" in self.observation_space.keys():  # noqa: SIM118
            shown["image"] = self.np_random.integers(256, size=(35, 35), dtype=np.uint8)
        return shown

    def info(self):
        return {"early": self.place} if self.time == 1 else {}

    def fail(self):
        if not self.faults or self.np_random_seed == 0:  # Only the probe's copy has this seed.
            return
        for token in Path(self.faults).glob(f"*-{self.time}"):
            try:
                token.unlink()
            except FileNotFoundError:
                continue
            if token.name.startswith("die"):
                os.kill(os.getpid(), signal.SIGKILL)
            if token.name.startswith("hang"):
                time.sleep(1000)
            raise ZeroDivisionError("the simulator broke")


@register
class BadMaps(Toy):
    """Its worker dies on every fifth map."""

    def begin(self):
        if self.np_random_seed and self.np_random.random() < 0.2:
            os.kill(os.getpid(), signal.SIGKILL)

    def play(self, action):
        return 0.0, self.time == 100, False


@register
class OldGenerator(Toy):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.RandomState(seed)
        return super().reset()

    def show(self):
        return self.np_random.randn(1).astype(np.float32)

    def play(self, action):
        return 0.0, False, False


gymnasium.register("BriefDrift-v0", Drift, kwargs={"chance": 0.1})


class Weather(Callback):
    every_frames = 40

    def on_frames(self, run):
        run.call_environments("blow", run.frames % 7 - 3)
        run.learning_rate = 1e-3 + 1e-6 * abs(run.mean_return or 0)
