"""A PettingZoo game, played in cycles in which every agent has one turn."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.specs.trajectory import Nest


class Move(NamedTuple):
    """One agent's part of a cycle, as known when the cycle ends."""

    action: Nest
    reward: float
    done: bool


class _Turn(NamedTuple):
    observation: Nest
    mask: Nest
    action: Nest = None


class PettingZooTask:
    """`state_size` and `action_size` are the first agent's observation shape and action space."""

    def __init__(self, env: Any) -> None:
        require_extra("pettingzoo", "pettingzoo")
        import pettingzoo.utils

        if isinstance(env, pettingzoo.ParallelEnv):
            env = pettingzoo.utils.parallel_to_aec(env)
        if not isinstance(env, pettingzoo.AECEnv):
            raise UserError(f"PettingZooTask takes a PettingZoo environment, not {env!r}.")
        self.env, self.agents = env, list(env.possible_agents)
        self.name = env.metadata.get("name", type(env.unwrapped).__name__)
        self.num_agents = len(self.agents)
        self.observation_spaces = {name: env.observation_space(name) for name in self.agents}
        self.action_spaces = {name: env.action_space(name) for name in self.agents}
        self.state_size = self.observation_spaces[self.agents[0]].shape
        self.action_size = self.action_spaces[self.agents[0]]
        self._seed: int | None = None

    def seed(self, seed: int) -> None:
        """Seeds the next reset."""
        self._seed = seed

    def reset(self) -> None:
        self.env.reset(seed=self._seed)
        self._seed = None

    def render(self) -> np.ndarray | None:
        return self.env.render() if self.env.render_mode else None

    def cycles(self, team: Any, eps: float, limit: int, learns: bool) -> Iterator[dict[Any, Move]]:
        """Plays an episode, until any agent is done. A cycle is committed when all of it is known.

        That is during the next one, since a transition ends at its agent's next turn.
        """
        self.reset()
        env, owed = self.env, dict.fromkeys(self.agents, 0.0)
        earlier: dict[Any, _Turn] = {}

        def look(name: Any) -> _Turn:
            return _Turn(env.observe(name), env.infos[name].get("action_mask"))

        def hand_over(name: Any, turns: dict[Any, _Turn], now: _Turn) -> None:
            before = turns.pop(name)
            if not learns:
                return
            masks = {} if before.mask is None else {"action_masks": (before.mask, now.mask)}
            outcome = owed[name], now.observation, env.terminations[name]
            team.step(name, before.observation, before.action, *outcome, **masks)
            if not turns:
                team.commit()

        def is_over() -> bool:
            return any(env.terminations.values()) or any(env.truncations.values())

        for cycle in range(1, limit + 1):
            turns: dict[Any, _Turn] = {}
            rewards = dict.fromkeys(self.agents, 0.0)
            while (name := env.agent_selection) not in turns and not is_over():
                now = look(name)
                if name in earlier:
                    hand_over(name, earlier, now)
                mask = {} if now.mask is None else {"action_mask": now.mask}
                turns[name] = now._replace(action=team.act(name, now.observation, eps, **mask))
                owed[name] = 0.0
                env.step(turns[name].action)
                for paid, reward in env.rewards.items():
                    owed[paid] += float(reward)
                    rewards[paid] += float(reward)
            actions = {name: turn.action for name, turn in turns.items()}
            ends = is_over() or cycle == limit
            for waiting in (earlier, turns) if ends else ():
                for name in list(waiting):
                    hand_over(name, waiting, look(name))
            earlier |= turns  # Whoever had no turn in this cycle still waits.
            done = {name: env.terminations.get(name) or env.truncations.get(name) for name in owed}
            yield {name: Move(actions.get(name), rewards[name], bool(done[name])) for name in owed}
            if ends:
                return
