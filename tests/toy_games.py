"""Small PettingZoo games whose right answers are known, and a scripted player."""

from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

LEVEL = "pettingzoo:tests.toy_games"


class Leavers(ParallelEnv):
    """Runner i sees (i, time), is paid 10 ** i times its action, and leaves after 2 + i steps.

    The last one runs out of time. The `keeper` has other spaces, and is paid for matching a cue.
    """

    render_mode = None

    def __init__(self, keeper=False, breaks_at=None, nan_at=None, sides=None, wage=None):
        self.metadata, self.nan_at, self.wage = {"sides": sides}, nan_at, wage
        self.possible_agents = ["runner_0", "runner_1", "runner_2"] + ["keeper_0"] * keeper
        self.breaks_at, self.steps = breaks_at, 0

    def observation_space(self, agent):
        return Discrete(4) if agent == "keeper_0" else Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(4) if agent == "keeper_0" else Discrete(3)

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(seed) if seed is not None else self.random
        self.agents, self.time = self.possible_agents[:], 0
        return self.show(), self.masks()

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time, self.steps = self.time + 1, self.steps + 1
        if self.steps == self.breaks_at:
            raise OSError("The table fell over.")
        rewards, terminated, truncated = {}, {}, {}
        for agent, action in actions.items():
            number = min(self.possible_agents.index(agent), 2)
            if agent == "keeper_0":
                rewards[agent] = float(action == self.cue)
            else:
                assert action != 0
                rewards[agent] = self.wage or 10.0**number * action
            leaves = self.time == 2 + number
            terminated[agent], truncated[agent] = leaves and number < 2, leaves and number == 2
        result = self.show(), rewards, terminated, truncated, self.masks()
        self.agents = [agent for agent in self.agents if not terminated[agent] | truncated[agent]]
        return result

    def show(self):
        self.cue = int(self.random.integers(4))
        time = np.nan if self.steps == self.nan_at else self.time
        return {
            agent: self.cue if agent == "keeper_0" else np.float32([int(agent[-1]), time])
            for agent in self.agents
        }

    def masks(self):
        return {
            agent: {"action_mask": np.int8([1, 1, 1, 1] if agent == "keeper_0" else [0, 1, 1])}
            for agent in self.agents
        }


class Duel(ParallelEnv):
    """Both see the time and are paid their action, for `length` steps or for ever.

    From step 2 on they see `odd`, if given. `mask` is in `info` from step `masks_from` on.
    """

    metadata: ClassVar = {"name": "duel"}
    render_mode = None

    def __init__(self, length=None, odd=None, mask=None, masks_from=1, **_):
        self.possible_agents = ["player_0", "player_1"]
        self.length, self.odd, self.mask, self.masks_from = length, odd, mask, masks_from

    def observation_space(self, agent):
        return Dict(time=Box(0, 99, (2,)), kind=Discrete(2))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = self.possible_agents[:], 0
        return self.show()

    def step(self, actions):
        self.time += 1
        observations, infos = self.show()
        ended = dict.fromkeys(self.agents, self.time == self.length)
        self.agents = [] if self.time == self.length else self.agents
        return observations, dict(actions), ended, dict.fromkeys(ended, False), infos

    def show(self):
        seen = {"time": np.float32([self.time] * 2), "kind": 0}
        seen |= self.odd if self.odd and self.time >= 2 else {}
        has_mask = self.mask is not None and self.time >= self.masks_from
        infos = {agent: {"action_mask": self.mask} if has_mask else {} for agent in self.agents}
        return dict.fromkeys(self.agents, seen), infos

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


def parallel_env(duel=False, asked=False, in_turns=False, **kwargs):
    env = Duel(**kwargs) if duel else Leavers(**kwargs)
    if asked:
        env.action_masks = lambda: dict.fromkeys(env.agents, np.array([True, False]))
    return parallel_to_aec(env) if in_turns else env


class Paper:
    def act(self, observation):
        return 1
