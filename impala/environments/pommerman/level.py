"""Pommerman for the trainer: as a `MultiAgentEnv`, and as a single-agent environment.

A learner sees planes centred on its own agent. They follow from that agent's observation, so fog
hides what it should. Shaped rewards lead it to its first wins, or it would learn never to bomb.
"""

from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
from gymnasium import spaces

import impala.environments.pommerman.codes as codes
import impala.environments.pommerman.state as state
from impala.environments.base import EnvMaker
from impala.environments.games.base import MultiAgentEnv, Script, Turn, Turns
from impala.environments.games.scripts import common_script
from impala.environments.games.single_agent import SingleAgentView
from impala.environments.level_checks import require_known_keys
from impala.environments.pommerman.game import Game
from impala.environments.pommerman.simple_agent import SimpleAgent
from impala.errors import UserError, suggestion
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Nest

REACH = 4  # As far as an agent sees through fog.
TOP = 10  # The value of a flag.
(
    STONE,
    WOOD,
    BOMB_STRENGTH,
    ROLLING,
    FLAME,
    DANGER,  # Rises to TOP as a blast that will reach the cell draws near.
    ENEMY,
    FAR_ENEMY,  # On the nearest cell of the edge.
    PARTNER,
    EXTRA_BOMB,
    LONGER_BLAST,
    KICK,
    OWN_AMMO,
    OWN_BLAST,
    OWN_KICK,
    CLOCK,
) = range(16)
SHAPE = (2 * REACH + 1, 2 * REACH + 1, CLOCK + 1)

FOR_A_LOSS = 1.0  # Cancels its -1. A beginner mostly dies by its own bombs, but must lay them.
_EACH_DANGER = -0.02
_EACH_STEP_TO_AN_ENEMY = -0.04
_EACH_POWER_UP = 0.05
_EACH_TARGET = 0.1
_FARTHEST = 20


class PommermanGame(MultiAgentEnv):
    """Pommerman as a `MultiAgentEnv`. A seat's game ends with its result, its only reward."""

    leaving_settles = True

    def __init__(self, variant: str, seed: int) -> None:
        self._name, self._variant = variant, codes.find_variant(variant)
        players = range(len(self._variant.starts))
        self.seats = [f"player_{seat}" for seat in players]
        self.sides = [[0, 2], [1, 3]] if self._variant.has_teams else [[seat] for seat in players]
        self._partners = list(map(self._variant.partner_code, players))
        self._neighbours = state.neighbours_on(self._variant.size)
        self._planes = np.zeros((len(players), *SHAPE), np.uint8)
        self._random = np.random.default_rng(seed)

    def spaces(self) -> list[Spaces]:
        observation: spaces.Space = spaces.Box(0, TOP, SHAPE, np.uint8)
        if self._variant.has_radio:
            message = spaces.MultiDiscrete([codes.NUM_WORDS] * 2)
            observation = spaces.Dict({"planes": observation, "message": message})
        return [Spaces(observation, self._variant.action_space(), False)] * len(self.seats)

    def reset(self) -> Turns:
        self._game = Game(self._name, self._random)
        self._views = self._game.views()
        self._appraisals: dict[int, tuple[float, float]] = {}
        return {seat: self._turn(seat, codes.STOP) for seat in range(len(self.seats))}

    def advance(self, actions: Mapping[int, Nest]) -> Turns:
        rewards, done = self._game.step(
            [actions.get(i, codes.STOP) for i in range(len(self.seats))]
        )
        self._views = self._game.views()
        return {
            seat: Turn(None, rewards[seat], terminated=True, bonus=FOR_A_LOSS * (rewards[seat] < 0))
            if done or rewards[seat]
            else self._turn(seat, action)
            for seat, action in actions.items()
        }

    def picture(self) -> np.ndarray:
        return self._game.picture()

    def close(self) -> None:
        """A game holds nothing but arrays."""

    def script(self, name: str, seat: int, spaces: Spaces, random: np.random.Generator) -> Script:
        if name == "still":
            return lambda _: codes.STOP
        if name == "simple":
            agent, partner = SimpleAgent(int(random.integers(2**32))), self._partners[seat]
            return lambda _: agent.act_on_view(
                self._views.grids[seat], self._views.facts[seat], partner
            )
        if name == "random" or name.startswith("constant:"):
            return super().script(name, seat, spaces, random)
        if ":" not in name and (nearest := suggestion(name, ["simple", "still"])):
            raise UserError(f"Pommerman has no opponent {name}.{nearest}")
        # A user's player gets the reference engine's observation.
        act = common_script(name, spaces.action, random)
        return lambda _: act(self._game.observations()[seat], None)

    def _turn(self, seat: int, action: Nest) -> Turn:
        grids, facts = self._views.grids[seat], self._views.facts[seat]
        shown: Nest = self._planes[seat]
        if not facts[state.ALIVE + seat]:  # Its partner may still win.
            shown[:], bonus = 0, 0.0
        else:
            scene = grids, facts, self._partners[seat], self._neighbours
            draw_planes(*scene, shown)
            now = appraise(*scene, shown.item(REACH, REACH, DANGER))
            promise, for_a_bomb = self._appraisals.get(seat, now)
            self._appraisals[seat] = now
            move = np.ravel(action)[0] if self._variant.has_radio else action
            bonus = now[0] - promise + (for_a_bomb if move == codes.LAY_BOMB else 0.0)
        if self._variant.has_radio:
            shown = {
                "planes": shown,
                "message": facts[state.MESSAGE : state.ALIVE].astype(np.int64),
            }
        return Turn(shown, bonus=bonus)


class PyProcessPommerMan(SingleAgentView):
    """One seat of Pommerman, which rotates from game to game, with a script in the others.

    Args:
        config: Any of `variant` (ffa), `opponent` (simple) and `seed`.
        seed: Draws the boards and the scripts' moves.
    """

    def __init__(self, config: Mapping[str, Any] | None = None, seed: int | None = None) -> None:
        defaults: dict[str, Any] = {"variant": "ffa", "opponent": "simple", "seed": 0}
        settings = {**defaults, **(config or {})}
        require_known_keys(settings, defaults, "Pommerman's config")
        maker = EnvMaker(PommermanGame, {"variant": settings["variant"]})
        super().__init__(maker, settings["opponent"], settings["seed"] if seed is None else seed)


@numba.njit(cache=True)
def draw_planes(
    grids: np.ndarray, facts: np.ndarray, partner: int, neighbours: np.ndarray, planes: np.ndarray
) -> None:
    """Fills `planes` from one agent's part of `Views`."""
    size, side = grids.shape[-1], len(planes)
    seen = grids.reshape(len(grids), size * size)
    danger = _danger(seen, neighbours)
    planes[:] = 0
    for y in range(side):
        for x in range(side):
            planes[y, x, STONE] = TOP  # Until the cell is found to be on the board.
            planes[y, x, OWN_AMMO] = min(TOP, 3 * facts[state.AMMO])
            planes[y, x, OWN_BLAST] = facts[state.BLAST]
            planes[y, x, OWN_KICK] = TOP * facts[state.CAN_KICK]
            planes[y, x, CLOCK] = TOP * facts[state.STEP] // codes.MAX_TICKS
    for cell in range(size * size):
        code = seen[state.BOARD, cell]
        y, x = cell // size - facts[state.ROW] + REACH, cell % size - facts[state.COLUMN] + REACH
        is_enemy = code >= codes.FIRST_AGENT and code != partner and not y == x == REACH
        if not (0 <= y < side and 0 <= x < side):
            if is_enemy:
                planes[min(max(y, 0), side - 1), min(max(x, 0), side - 1), FAR_ENEMY] = TOP
            continue
        planes[y, x, STONE] = TOP * (code == codes.RIGID)
        planes[y, x, WOOD] = TOP * (code == codes.WOOD)
        planes[y, x, BOMB_STRENGTH] = min(TOP, 2 * seen[state.BOMB_STRENGTH, cell])
        planes[y, x, ROLLING] = TOP * (seen[state.BOMB_DIRECTION, cell] > 0)
        planes[y, x, FLAME] = 3 * seen[state.FLAME_LIFE, cell]
        planes[y, x, DANGER] = danger[cell]
        planes[y, x, ENEMY] = TOP * is_enemy
        planes[y, x, PARTNER] = TOP * (code == partner)
        if codes.EXTRA_BOMB <= code <= codes.KICK:
            planes[y, x, EXTRA_BOMB + code - codes.EXTRA_BOMB] = TOP


@numba.njit(cache=True)
def _danger(seen: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    danger = np.zeros(seen.shape[1], np.int64)
    bombs, has_spread = seen[state.BOMB_LIFE].nonzero()[0], True
    while has_spread:  # One bomb sets off another.
        has_spread = False
        for bomb in bombs:
            urgency = max(danger[bomb], TOP + 1 - seen[state.BOMB_LIFE, bomb])
            for cell in state.reach_of(
                seen[state.BOARD], neighbours, bomb, seen[state.BOMB_STRENGTH, bomb]
            ):
                if danger[cell] < urgency:
                    danger[cell], has_spread = urgency, True
    return danger


@numba.njit(cache=True)
def appraise(
    grids: np.ndarray, facts: np.ndarray, partner: int, neighbours: np.ndarray, danger: int
) -> tuple[float, float]:
    """Returns how promising an agent's position is, and what it would earn by laying a bomb.

    The agent is paid the change in the first (Ng et al. 1999), which going in circles cannot raise.
    """
    size = grids.shape[-1]
    board, here = grids[state.BOARD].ravel(), facts[state.ROW] * size + facts[state.COLUMN]
    is_enemy = (board >= codes.FIRST_AGENT) & (board != partner)
    is_enemy[here] = False
    promise = (
        _EACH_DANGER * danger
        + _EACH_STEP_TO_AN_ENEMY * _steps_to(is_enemy, board, neighbours, here)
        + _EACH_POWER_UP * (facts[state.BLAST] + facts[state.CAN_KICK])
    )
    targets = 0
    if facts[state.AMMO] and not danger:
        for cell in state.reach_of(board, neighbours, here, facts[state.BLAST]):
            targets += board[cell] == codes.WOOD or is_enemy[cell]
    return promise, _EACH_TARGET * targets


@numba.njit(cache=True)
def _steps_to(goals: np.ndarray, board: np.ndarray, neighbours: np.ndarray, start: int) -> int:
    """Returns a walking distance that may lead through wood, since bombs can clear it."""
    steps, queue = np.full(len(board), -1), [start]
    steps[start] = 0
    for cell in queue:
        if goals[cell]:
            return min(steps[cell], _FARTHEST)
        for move in range(codes.UP, codes.RIGHT + 1):
            after = neighbours[cell, move]
            if after != codes.OFF_BOARD and steps[after] < 0 and board[after] != codes.RIGID:
                steps[after] = steps[cell] + 1
                queue.append(after)
    return _FARTHEST
