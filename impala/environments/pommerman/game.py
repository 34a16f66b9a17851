"""One game of Pommerman, from its start to its result."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import impala.environments.pommerman.boards as boards
import impala.environments.pommerman.codes as codes
import impala.environments.pommerman.picture as picture
import impala.environments.pommerman.state as state
import impala.environments.pommerman.views as views
from impala.environments.pommerman.tick import tick
from impala.errors import UserError

_MOVES = frozenset(range(codes.NUM_MOVES))
_WORDS = frozenset(range(codes.NUM_WORDS))


class Game:
    """A game on a board drawn from `seed`. The variants are ffa, team, radio and one_vs_one."""

    def __init__(self, variant: str = "ffa", seed: int | np.random.Generator | None = None) -> None:
        start = boards.draw_start(codes.find_variant(variant), np.random.default_rng(seed))
        self._load(variant, start)

    @classmethod
    def from_state(cls, variant: str, state: Mapping[str, Any]) -> "Game":
        """Continues from what `state()` returned."""
        game = cls.__new__(cls)
        game._load(variant, state)
        return game

    def _load(self, name: str, lists: Mapping[str, Any]) -> None:
        self._name, self._variant = name, codes.find_variant(name)
        self._state = state.from_lists(self._variant, lists)
        self._players = len(self._variant.starts)
        self._heard = np.zeros((self._players, 2), np.int16)
        seats = range(self._players)
        self._partners = [self._variant.partner_code(seat) - codes.FIRST_AGENT for seat in seats]

    def step(self, actions: Sequence[Any]) -> tuple[list[int], bool]:
        """Plays one tick, and returns each agent's reward and whether the game is over.

        Args:
            actions: A move for every agent, the dead too. In radio it may be [move, word, word].
        """
        if len(actions) != self._players:
            raise UserError(f"{self._name} takes {self._players} actions, not {len(actions)}.")
        moves = actions
        if self._variant.has_radio:
            actions = [a if type(a) is list else np.ravel(a).tolist() for a in actions]
            moves = [action[0] for action in actions]
        if not _MOVES.issuperset(moves):
            raise UserError(f"A move is 0 to {codes.NUM_MOVES - 1}, but the actions are {actions}.")
        if self._variant.has_radio:
            self._heard = self._pass_words(actions)
        living, step = tick(self._state, np.array(moves, np.int64), self._variant.blast_cap)
        rewards, done = _judge(self._name, living, step >= codes.MAX_TICKS)
        return list(rewards), done

    def state(self) -> dict[str, Any]:
        return state.to_lists(self._state, self._variant.size)

    def views(self) -> views.Views:
        """Returns every agent's observation as new arrays. Far quicker than `observations`."""
        players, size = self._players, self._variant.size
        grids = np.zeros((players, len(views.GRIDS), size, size), np.uint8)
        facts = np.zeros((players, views.ALIVE + players), np.int16)
        views.look(self._state, self._variant.sight, self._heard, grids, facts)
        return views.Views(grids, facts)

    def observations(self) -> list[dict[str, Any]]:
        """Returns every agent's observation with the reference engine's keys, in plain lists."""
        grids, facts = (array.tolist() for array in self.views())
        return list(map(self._describe, range(self._players), grids, facts))

    def picture(self) -> np.ndarray:
        """Returns the whole board as [height, width, 3] RGB bytes."""
        return picture.draw(self.state())

    def _pass_words(self, actions: Sequence[list[int]]) -> np.ndarray:
        heard, alive = [0] * 2 * self._players, self._state.agents["alive"].tolist()
        for action, is_alive, partner in zip(actions, alive, self._partners, strict=True):
            words = action[1:] or [0, 0]
            if len(words) != 2 or not _WORDS.issuperset(words):
                raise UserError(f"A message is two words, 0 to {codes.NUM_WORDS - 1}, not {words}.")
            if is_alive:
                heard[2 * partner : 2 * partner + 2] = words
        return np.array(heard, np.int16).reshape(-1, 2)

    def _describe(self, agent: int, grids: list, facts: list[int]) -> dict[str, Any]:
        variant = self._variant
        everyone = range(codes.FIRST_AGENT, codes.FIRST_AGENT + self._players)
        partner = variant.partner_code(agent)
        enemies = [code for code in everyone if code not in (everyone[agent], partner)]
        seen = {
            **dict(zip(views.GRIDS, grids, strict=True)),
            "position": [facts[views.ROW], facts[views.COLUMN]],
            "ammo": facts[views.AMMO],
            "blast_strength": facts[views.BLAST],
            "can_kick": facts[views.CAN_KICK],
            "step_count": facts[views.STEP],
            "game_type": variant.game_type,
            "alive": [everyone[i] for i, alive in enumerate(facts[views.ALIVE :]) if alive],
            "teammate": partner,
            "enemies": [*enemies, codes.NOBODY] if variant.has_teams else enemies,
        }
        if variant.has_radio:
            seen["message"] = facts[views.MESSAGE : views.ALIVE]
        return seen


@functools.cache
def _judge(name: str, living: int, time_is_up: bool) -> tuple[tuple[int, ...], bool]:
    variant = codes.VARIANTS[name]
    sides = [agent % 2 if variant.has_teams else agent for agent in range(len(variant.starts))]
    standing = {side for agent, side in enumerate(sides) if living >> agent & 1}
    if len(standing) == 1:
        return tuple(1 if side in standing else -1 for side in sides), True
    if time_is_up or not standing:
        return (0 if name == "one_vs_one" and not time_is_up else -1,) * len(sides), True
    # Only in ffa can the game outlast a side, whose agent is then told so on every tick.
    return tuple(0 if side in standing else -1 for side in sides), False
