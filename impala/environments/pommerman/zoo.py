"""Pommerman as a PettingZoo parallel environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import impala.environments.pommerman.codes as codes
import impala.environments.pommerman.views as views
from impala.environments.pommerman.game import Game
from impala.errors import UserError

Observation = dict[str, np.ndarray]


class PommermanEnv(ParallelEnv):
    """Pommerman as a PettingZoo environment. A player's only reward is its final result.

    A player leaves when that result is known, so a dead one stays, with its actions ignored, while
    its partner can still win. The tick limit has a result of its own, so it is a termination.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "name": "pommerman",
        "render_modes": ["rgb_array"],
        "render_fps": 10,
    }

    def __init__(self, variant: str = "ffa", render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UserError(f"Pommerman's only render_mode is rgb_array, not {render_mode!r}.")
        self.render_mode = render_mode
        self._name, self._variant = variant, codes.find_variant(variant)
        self._seats = {f"player_{seat}": seat for seat in range(len(self._variant.starts))}
        self.possible_agents = list(self._seats)
        if self._variant.has_teams:
            sides = [self.possible_agents[::2], self.possible_agents[1::2]]
            self.metadata = self.metadata | {"sides": sides}
        self.agents: list[str] = []
        self.observation_spaces = {name: _observation_space(self._variant) for name in self._seats}
        self.action_spaces = {name: self._variant.action_space() for name in self._seats}
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._game = Game(self._name, self._random)
        self.agents = list(self._seats)
        return self._observe(), {name: {} for name in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise UserError("No game is being played. Call reset first.")
        by_seat, done = self._game.step(
            [actions[name] if name in self.agents else codes.STOP for name in self._seats]
        )
        observations = self._observe()
        rewards = {name: float(by_seat[self._seats[name]]) for name in self.agents}
        ended = {name: done or reward != 0 for name, reward in rewards.items()}
        self.agents = [name for name in self.agents if not ended[name]]
        return observations, rewards, ended, dict.fromkeys(ended, False), {n: {} for n in ended}

    def render(self) -> np.ndarray | None:
        return self._game.picture() if self.render_mode else None

    def _observe(self) -> dict[str, Observation]:
        grids, facts = self._game.views()
        seats = {name: self._seats[name] for name in self.agents}
        return {name: self._by_key(seat, grids[seat], facts[seat]) for name, seat in seats.items()}

    def _by_key(self, seat: int, grids: np.ndarray, facts: np.ndarray) -> Observation:
        seen = {
            **dict(zip(views.GRIDS, grids, strict=True)),
            "position": facts[views.ROW : views.COLUMN + 1],
            "ammo": facts[views.AMMO, ...],
            "blast_strength": facts[views.BLAST, ...],
            "can_kick": facts[views.CAN_KICK, ...],
            "step_count": facts[views.STEP, ...],
            "is_alive": facts[views.ALIVE :],
            "teammate": np.array(self._variant.partner_code(seat), np.int16),
        }
        if self._variant.has_radio:
            seen["message"] = facts[views.MESSAGE : views.ALIVE]
        return seen


def _observation_space(variant: codes.Variant) -> spaces.Dict:
    def numbers(highest: int, *shape: int) -> spaces.Box:
        return spaces.Box(0, highest, shape, np.int16)

    players, size = len(variant.starts), variant.size
    last_code = codes.FIRST_AGENT + players - 1
    highest = last_code, variant.blast_cap, codes.FUSE, codes.RIGHT, codes.FLAME_LIFE + 1
    parts: dict[str, spaces.Space] = {
        name: spaces.Box(0, top, (size, size), np.uint8)
        for name, top in zip(views.GRIDS, highest, strict=True)
    }
    parts |= {
        "position": numbers(size - 1, 2),
        "ammo": numbers(codes.MAX_AMMO),
        "blast_strength": numbers(variant.blast_cap),
        "can_kick": numbers(1),
        "step_count": numbers(codes.MAX_TICKS),
        "is_alive": numbers(1, players),
        "teammate": numbers(last_code),
    }
    if variant.has_radio:
        parts["message"] = numbers(codes.NUM_WORDS - 1, 2)
    return spaces.Dict(parts)
