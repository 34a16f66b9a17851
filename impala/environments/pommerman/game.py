"""One game of Pommerman, from its start to its result, and its PettingZoo environment."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import impala.environments.pommerman.codes as codes
import impala.environments.pommerman.state as state
from impala.environments.pommerman.state import Views
from impala.environments.pommerman.tick import tick
from impala.errors import UserError

_MOVES = frozenset(range(codes.NUM_MOVES))
_WORDS = frozenset(range(codes.NUM_WORDS))

Colour = tuple[int, int, int]

_CELL = 32
_FLOOR = (226, 232, 214)
_INK, _PAPER = (25, 25, 25), (255, 255, 255)
_TILES = {codes.RIGID: (84, 88, 96), codes.WOOD: (176, 132, 84), codes.FLAME: (255, 150, 30)}
_POWER_UPS = {codes.EXTRA_BOMB: "B", codes.LONGER_BLAST: "R", codes.KICK: "K"}
# Partners have related colours.
_AGENTS = ((200, 40, 40), (30, 90, 200), (190, 70, 160), (0, 140, 150))

Observation = dict[str, np.ndarray]


class Game:
    """A game on a board drawn from `seed`. The variants are ffa, team, radio and one_vs_one."""

    def __init__(self, variant: str = "ffa", seed: int | np.random.Generator | None = None) -> None:
        start = state.draw_start(codes.find_variant(variant), np.random.default_rng(seed))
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

    def views(self) -> Views:
        """Returns every agent's observation as new arrays. Far quicker than `observations`."""
        players, size = self._players, self._variant.size
        grids = np.zeros((players, len(state.GRIDS), size, size), np.uint8)
        facts = np.zeros((players, state.ALIVE + players), np.int16)
        state.look(self._state, self._variant.sight, self._heard, grids, facts)
        return Views(grids, facts)

    def observations(self) -> list[dict[str, Any]]:
        """Returns every agent's observation with the reference engine's keys, in plain lists."""
        variant, observations = self._variant, []
        everyone = range(codes.FIRST_AGENT, codes.FIRST_AGENT + self._players)
        for seat, view in enumerate(zip(*self.views(), strict=True)):
            seen = {key: array.tolist() for key, array in _by_key(variant, seat, *view).items()}
            seen["alive"] = list(itertools.compress(everyone, seen.pop("is_alive")))
            enemies = [code for code in everyone if code not in (everyone[seat], seen["teammate"])]
            seen["enemies"] = [*enemies, codes.NOBODY] if variant.has_teams else enemies
            observations.append(seen | {"game_type": variant.game_type})
        return observations

    def picture(self) -> np.ndarray:
        """Returns the whole board as [height, width, 3] RGB bytes.

        Agents show their ids and bombs their fuses. Power-ups are B (bomb), R (range), K (kick).
        """
        lists = self.state()
        board = np.array(lists["board"])
        image = np.full((len(board) * _CELL, len(board) * _CELL, 3), _PAPER, np.uint8)
        for (row, column), code in np.ndenumerate(board):
            top, left = row * _CELL, column * _CELL
            image[top + 1 : top + _CELL, left + 1 : left + _CELL] = _TILES.get(code, _FLOOR)
            if code in _POWER_UPS:
                _token(image, row, column, 10, (40, 150, 60), _POWER_UPS[code])
        for row, column, life, *_ in lists["bombs"]:
            # Larger than an agent, so that it shows under one.
            _token(image, row, column, 15, _INK, str(life))
        for agent, (row, column, alive, *_) in enumerate(lists["agents"]):
            if alive:
                _token(image, row, column, 12, _AGENTS[agent], str(agent))
        return image

    def _pass_words(self, actions: Sequence[list[int]]) -> np.ndarray:
        heard, alive = [0] * 2 * self._players, self._state.agents["alive"].tolist()
        for action, is_alive, partner in zip(actions, alive, self._partners, strict=True):
            words = action[1:] or [0, 0]
            if len(words) != 2 or not _WORDS.issuperset(words):
                raise UserError(f"A message is two words, 0 to {codes.NUM_WORDS - 1}, not {words}.")
            if is_alive:
                heard[2 * partner : 2 * partner + 2] = words
        return np.array(heard, np.int16).reshape(-1, 2)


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


def _token(image: np.ndarray, row: int, column: int, radius: int, fill: Colour, text: str) -> None:
    x, y = column * _CELL + _CELL // 2, row * _CELL + _CELL // 2
    cv2.circle(image, (x, y), radius, fill, cv2.FILLED, cv2.LINE_AA)
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, 0.5
    (width, height), _ = cv2.getTextSize(text, font, scale, 1)
    cv2.putText(image, text, (x - width // 2, y + height // 2), font, scale, _PAPER, 1, cv2.LINE_AA)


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
        return {name: _by_key(self._variant, i, grids[i], facts[i]) for name, i in seats.items()}


def _by_key(variant: codes.Variant, seat: int, grids: np.ndarray, facts: np.ndarray) -> Observation:
    seen = {
        **dict(zip(state.GRIDS, grids, strict=True)),
        "position": facts[state.ROW : state.COLUMN + 1],
        "ammo": facts[state.AMMO, ...],
        "blast_strength": facts[state.BLAST, ...],
        "can_kick": facts[state.CAN_KICK, ...],
        "step_count": facts[state.STEP, ...],
        "is_alive": facts[state.ALIVE :],
        "teammate": np.array(variant.partner_code(seat), np.int16),
    }
    if variant.has_radio:
        seen["message"] = facts[state.MESSAGE : state.ALIVE]
    return seen


def _observation_space(variant: codes.Variant) -> spaces.Dict:
    def numbers(highest: int, *shape: int) -> spaces.Box:
        return spaces.Box(0, highest, shape, np.int16)

    players, size = len(variant.starts), variant.size
    last_code = codes.FIRST_AGENT + players - 1
    highest = last_code, variant.blast_cap, codes.FUSE, codes.RIGHT, codes.FLAME_LIFE + 1
    parts: dict[str, spaces.Space] = {
        name: spaces.Box(0, top, (size, size), np.uint8)
        for name, top in zip(state.GRIDS, highest, strict=True)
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
