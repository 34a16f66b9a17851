"""Small environments whose right answers are known. Use them as `tests.toy_levels:Name-v0`."""

import fcntl
import itertools
import os
import random
import signal
import sys
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from impala.environments.gym import PyProcessGym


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
class Steady(Toy):
    """Pays 0.1 in each of 10 steps for a push to the same side as the one before."""

    action_space = Box(-1, 1, (1,), np.float32)

    def play(self, action):
        same = self.time > 1 and action[0] * self.last > 0
        self.last = action[0]
        return 0.1 * same, self.time == 11, False


@register
class Scripted(Toy):
    """Plays two episodes in turn, whatever the actions."""

    # A first observation, then (observation, reward, ending) for each step.
    EPISODES = (
        (1, [(2, 3.0, ""), (4, 5.0, "life"), (999, 7.0, "terminated")]),
        (10, [(20, 100.0, ""), (40, 200.0, "truncated")]),
    )
    episodes = 0

    def __init__(self):
        # It stands for Atari, which alone has lives. Only a worker of its own may build it.
        PyProcessGym.has_lives = True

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
class Aim(Toy):
    """Shows a cue between -1 and 1, and charges for the action's distance from 3 + 2 * cue."""

    action_space = Box(1, 5, (1,), np.float32)

    def begin(self):
        self.cue = self.np_random.uniform(-1, 1)

    def play(self, action):
        return -abs(float(action[0]) - 3 - 2 * self.cue), True, False

    def show(self):
        return np.array([self.cue], np.float32)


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
class CompilesFirst(Toy):
    def __init__(self, seconds, length):
        self.seconds, self.length = seconds, length

    def play(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        self.seconds = 0
        return 1.0, self.time == self.length, False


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

    def __init__(self, fault, token=None, start_seconds=0, spares_probe=False):
        self.fault, self.token = fault, token
        self.spares_probe = spares_probe or token
        time.sleep(start_seconds)

    def play(self, action):
        if self.time == 3 and self.claim_token():
            match self.fault:
                case "die":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "raise":
                    raise ZeroDivisionError("the simulator broke")
                case "hang":
                    time.sleep(1000)
                case "hang in C":
                    sum(itertools.repeat(0))  # Never lets Python handle a signal.
                case "infinity":
                    self.time = np.inf
                case "nan":
                    return np.nan, False, False
        return 1.0, self.time == 6, False

    def claim_token(self):
        if self.spares_probe and self.np_random_seed == 0:  # Only the probe's copy has this seed.
            return False
        try:
            return self.token is None or Path(self.token).unlink() is None
        except FileNotFoundError:
            return False


gymnasium.register("Fatal-v0", Faulty, kwargs={"fault": "die"})
gymnasium.register("Brief-v0", Faulty, max_episode_steps=1, kwargs={"fault": None})


@register
class Endless(Toy):
    def play(self, action):
        return 0.0, False, False


@register
class Witness(Toy):
    """Tells, through `info`, where it runs."""

    seen: ClassVar = []

    def play(self, action):
        self.seen.append(action)
        return 1.0, self.time == 4, False

    def info(self):
        return {"pid": os.getpid(), "tensorflow": "tensorflow" in sys.modules}


@register
class Graphs(Toy):
    observation_space = gymnasium.spaces.Graph(Discrete(2), None)


@register
class Everything(Toy):
    """Has every kind of space, and pays 1 for each part of the action that follows its own cue.

    The cue for `choice` also rules out one option, in the observation's mask.
    """

    observation_space = Dict(
        action_mask=MultiBinary(8),
        bits=MultiBinary(1),
        counts=MultiDiscrete([2, 3], start=[5, -1]),
        nested=Tuple([Dict(flag=Box(0, 1, (), bool)), Box(-9, 9, (1, 2, 1, 1), np.int16)]),
        picture=Box(0, 255, (3, 20, 24), np.uint8),
        words=Text(9, charset="abcdefghijklmnopqrstuvwxyz "),
    )
    action_space = Dict(
        choice=Discrete(3, start=7),
        rest=Tuple([Box(2, 4, (2,)), MultiDiscrete([2, 3], start=[1, -1]), MultiBinary(2)]),
    )

    def begin(self):
        self.cues = self.np_random.integers(2, size=6).tolist()

    def show(self):
        bit, count, flag, number, picture, word = self.cues
        return {
            "action_mask": np.array([bit == 0, bit == 1, *[1] * 6], np.int8),
            "bits": np.array([bit], np.int8),
            "counts": np.array([5 + count, 0]),
            "nested": ({"flag": np.array(flag, bool)}, np.full((1, 2, 1, 1), number, np.int16)),
            "picture": np.full((3, 20, 24), 255 * picture, np.uint8),
            "words": ("go left", "go right")[word],
        }

    def play(self, action):
        assert action in self.action_space and action["choice"] != 8 - self.cues[0]
        box, counts, bits = action["rest"]
        answers = [action["choice"] - 7, box[0] > 3, counts[0] - 1, counts[1], *bits]
        reward = float(np.sum(np.equal(answers, self.cues)))
        self.begin()
        return reward, True, False


@register
class Match(Toy):
    """Shows its number and a cue, and pays `prize` for repeating the cue; 1 wants the opposite."""

    observation_space = MultiDiscrete([2, 2])

    def __init__(self, number=0, prize=1.0):
        self.number, self.prize = number, prize

    def begin(self):
        self.cue = int(self.np_random.integers(2))

    def show(self):
        return np.array([self.number, self.cue])

    def play(self, action):
        return self.prize * (action == self.cue ^ self.number), True, False


gymnasium.register("RichMatch-v0", Match, kwargs={"number": 1, "prize": 1000.0})


@register
class Uneven(Toy):
    """Half of its episodes take one step, and half take sixty. Each step pays 1."""

    def begin(self):
        self.length = self.np_random.choice([1, 60])

    def play(self, action):
        return 1.0, self.time == self.length, False


@register
class Told(Toy):
    """Shows `usual`, and `odd` from step `at` on. `infos` is by step, and action 1 pays 1."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}

    def __init__(self, space=None, usual=(0,), odd=None, at=2, infos=None, actions=None, **more):
        self.observation_space = space or self.observation_space
        self.action_space = actions or self.action_space
        self.usual, self.odd, self.at, self.infos = usual, odd, at, infos or {}
        self.length, self.render_mode = more.get("length", 4), more.get("render_mode")

    def play(self, action):
        return float(np.sum(action)), self.time == self.length, False

    def show(self):
        return self.odd if self.odd is not None and self.time >= self.at else self.usual

    def info(self):
        return self.infos.get(self.time, {})

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


class Asked(Told):
    """Gives its mask as sb3-contrib asks."""

    def action_masks(self):
        return [True, False]


class ToldTogether(gymnasium.vector.VectorEnv):
    """The vector form of a `Told`. `change` edits the list of what its second step returns."""

    metadata: ClassVar = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs, make, change=None):
        self.inner = gymnasium.vector.SyncVectorEnv([make] * num_envs)
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space
        self.change = change

    def reset(self, **options):
        return self.inner.reset(**options)

    def step(self, actions):
        result = list(self.inner.step(actions))
        if self.change and self.inner.envs[0].time == 2:
            self.change(result)
        return result


@register
class Dice(Toy):
    """Pays from the global generators, which it also draws on when it is built."""

    def __init__(self):
        self.base = np.random.rand()

    def play(self, action):
        return self.base + np.random.rand() + random.random(), True, False


@register
class Lottery(Toy):
    """Pays a number that only its seed decides."""

    def play(self, action):
        return self.np_random.random(), True, False


@register
class Exclusive(Toy):
    """Like a simulator on a fixed port, it cannot start while another copy is open."""

    def __init__(self, lock):
        self.lock = Path(lock).open("w")  # noqa: SIM115
        fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def play(self, action):
        return 1.0, True, False


class Huge(Toy):
    observation_space = Box(0, 1, (5_000_000,), np.float32)

    def show(self):
        return np.zeros(5_000_000, np.float32)

    def play(self, action):
        return 0.0, True, False


def pay_seven(env):
    return gymnasium.wrappers.TransformReward(env, lambda _: 7.0)


def cut_short(env):
    return gymnasium.wrappers.TimeLimit(env, 3)


@register
class Screen(Toy):
    """Shows its time in every pixel, beside a word."""

    def __init__(self, text=False, box_actions=False):
        self.parts = {"image": Box(0, 255, (36, 36, 3), np.uint8)}
        self.parts |= {"text": Text(8)} if text else {}
        self.observation_space = Dict(self.parts)
        if box_actions:
            self.action_space = Tuple([Box(-1, 1, (2,)), MultiDiscrete([2, 3]), MultiBinary(2)])

    def show(self):
        shown = {"image": np.full((36, 36, 3), 10 * self.time, np.uint8)}
        return shown | ({"text": "go on"[: 2 * self.time]} if "text" in self.parts else {})

    def play(self, action):
        first = action[0][0] if isinstance(action, tuple) else action
        return float(self.time % 2 + first), self.time == 7, False
