"""The competition's rule-based baseline. It ignores fuses, rolling bombs, kicks and the radio."""

import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import numba
import numpy as np

import impala.environments.pommerman.codes as codes
import impala.environments.pommerman.state as state

_FAR = 1000
_SEARCH_DEPTH = 10
_NO_MOVE = -1
_REMEMBERED_CELLS = 6
_ESCAPE_ORDER = (codes.RIGHT, codes.LEFT, codes.UP, codes.DOWN)


class SimpleAgent:
    """Plays one seat for one game."""

    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)
        # The last direction of a chase, then the last cells where it wandered.
        self._memory = np.full(1 + _REMEMBERED_CELLS, _NO_MOVE)

    def act(self, observation: Mapping[str, Any]) -> int:
        """Returns a move for an observation of `Game` or of the PettingZoo environment."""
        grids = np.array([observation[name] for name in state.GRIDS], np.uint8)
        facts = [*observation["position"], observation["ammo"], observation["blast_strength"]]
        return self.act_on_view(grids, np.array(facts, np.int16), int(observation["teammate"]))

    def act_on_view(
        self, grids: np.ndarray, facts: np.ndarray, teammate: int = codes.NOBODY
    ) -> int:
        """The same for one agent's part of `Game.views()`, and the code of its partner."""
        seed, neighbours = self._random.getrandbits(32), state.neighbours_on(grids.shape[-1])
        return _decide(grids, facts, teammate, neighbours, self._memory, seed)


class _Scene(NamedTuple):
    size: int
    here: int
    board: np.ndarray  # [cells]
    strengths: np.ndarray  # [cells], of bombs
    is_open: np.ndarray  # [cells]
    neighbours: np.ndarray


class _Paths(NamedTuple):
    distance: np.ndarray  # [cells]
    first_move: np.ndarray  # [cells]


@numba.njit(cache=True)
def _decide(
    grids: np.ndarray,
    facts: np.ndarray,
    teammate: int,
    neighbours: np.ndarray,
    memory: np.ndarray,
    seed: int,
) -> int:
    np.random.seed(seed)  # Compiled code has its own generator, which all agents share.
    size, board = grids.shape[-1], grids[state.BOARD].ravel()
    here = facts[state.ROW] * size + facts[state.COLUMN]
    is_open = np.empty(len(board), np.bool_)
    for cell, code in enumerate(board):
        is_open[cell] = code in (codes.PASSAGE, teammate) or state.is_power_up(code) or cell == here
    scene = _Scene(size, here, board, grids[state.BOMB_STRENGTH].ravel(), is_open, neighbours)
    paths = _search(scene, here, codes.OFF_BOARD)

    escape = _flee(scene, paths)
    if escape != _NO_MOVE:
        return escape
    may_bomb = facts[state.AMMO] > 0 and _has_shelter(scene, paths, facts[state.BLAST])
    enemy, power_up, wood = _nearest_targets(scene, paths)
    if paths.distance[enemy] == 1 and may_bomb:
        return codes.LAY_BOMB
    chase = paths.first_move[enemy]
    if 0 < paths.distance[enemy] <= 3 and (chase != memory[0] or np.random.random() < 0.5):
        memory[0] = chase
        return chase
    if 0 < paths.distance[power_up] <= 2:
        return paths.first_move[power_up]
    if paths.distance[wood] == 1:
        return codes.LAY_BOMB if may_bomb else codes.STOP
    toward_wood = paths.first_move[wood]
    if paths.distance[wood] == 2 and not _is_exposed(scene, neighbours[here, toward_wood]):
        return toward_wood
    return _wander(scene, memory[1:])


@numba.njit(cache=True)
def _search(scene: _Scene, start: int, avoided: int) -> _Paths:
    """Finds shortest paths through open cells. Wood, bombs and enemies can only end one."""
    distance, first_move, queue = np.full((3, len(scene.board)), _FAR)
    distance[start], first_move[start], queue[0] = 0, codes.STOP, start
    start_row, start_column = divmod(start, scene.size)
    done, queued = 0, 1
    while done < queued:
        cell = queue[done]
        done += 1
        if not scene.is_open[cell]:
            continue
        for move in range(codes.UP, codes.RIGHT + 1):
            after = scene.neighbours[cell, move]
            if after in (codes.OFF_BOARD, avoided) or distance[after] <= distance[cell]:
                continue
            down, right = after // scene.size - start_row, after % scene.size - start_column
            # The reference's window ends one cell sooner below and to the right.
            if abs(down) + abs(right) > _SEARCH_DEPTH or max(down, right) >= _SEARCH_DEPTH:
                continue
            if scene.board[after] in (codes.RIGID, codes.FLAME, codes.FOG):
                continue
            if distance[after] == _FAR:
                queue[queued] = after
                queued += 1
            elif np.random.random() < 0.5:
                continue
            distance[after] = distance[cell] + 1
            first_move[after] = move if cell == start else first_move[cell]
    return _Paths(distance, first_move)


@numba.njit(cache=True)
def _direction(size: int, start: int, end: int) -> int:
    """Returns the way to another cell of the same row or column, or `_NO_MOVE`."""
    if start // size == end // size:
        return codes.RIGHT if end > start else codes.LEFT
    if start % size == end % size:
        return codes.DOWN if end > start else codes.UP
    return _NO_MOVE


@numba.njit(cache=True)
def _flee(scene: _Scene, paths: _Paths) -> int:
    threat = np.zeros(codes.RIGHT + 1, np.int64)  # By direction, the strongest bomb.
    threatened = []  # In the order found.
    for cell, strength in enumerate(scene.strengths):
        if strength and paths.distance[cell] <= strength:
            for move in _ESCAPE_ORDER:
                if cell == scene.here or move == _direction(scene.size, scene.here, cell):
                    if not threat[move]:
                        threatened.append(move)
                    threat[move] = max(threat[move], strength)
    if not threatened:
        return _NO_MOVE
    if len(threatened) < len(_ESCAPE_ORDER):
        safe = [move for move in _ESCAPE_ORDER if not threat[move] and _can_go(scene, move)]
        return _pick(safe if safe else threatened)
    for move in threatened:
        if _can_go(scene, move):
            beside = scene.neighbours[scene.here, move]
            for cell, distance in enumerate(_search(scene, beside, scene.here).distance):
                if scene.is_open[cell] and _is_shelter(
                    scene.size, beside, cell, distance, threat[move]
                ):
                    return move
    return codes.STOP


@numba.njit(cache=True)
def _has_shelter(scene: _Scene, paths: _Paths, blast: int) -> bool:
    for cell, distance in enumerate(paths.distance):
        is_passage = scene.board[cell] == codes.PASSAGE
        if is_passage and _is_shelter(scene.size, scene.here, cell, distance, blast):
            return True
    return False


@numba.njit(cache=True)
def _is_shelter(size: int, start: int, cell: int, distance: int, blast: int) -> bool:
    """Whether `cell` can be reached from `start`, and is clear of a blast there."""
    return distance < _FAR and (distance > blast or _direction(size, start, cell) == _NO_MOVE)


@numba.njit(cache=True)
def _nearest_targets(scene: _Scene, paths: _Paths) -> tuple[int, int, int]:
    """Returns the cells of an enemy, a power-up and wood; its own where there is none."""
    nearest = np.full(3, scene.here)
    for cell, code in enumerate(scene.board):
        is_enemy = code >= codes.FIRST_AGENT and not scene.is_open[cell]
        kind = 0 if is_enemy else 1 if state.is_power_up(code) else 2 if code == codes.WOOD else -1
        if kind >= 0:
            best = nearest[kind]
            # A tie goes to the higher code, and then to the later cell.
            nearer = (paths.distance[cell], scene.board[best]) <= (paths.distance[best], code)
            if nearer or best == scene.here:
                nearest[kind] = cell
    return nearest[0], nearest[1], nearest[2]


@numba.njit(cache=True)
def _is_exposed(scene: _Scene, cell: int) -> bool:
    """Whether a bomb would reach it if there were no walls, and blasts were one cell longer."""
    for other, strength in enumerate(scene.strengths):
        if strength:
            rows = abs(other // scene.size - cell // scene.size)
            columns = abs(other % scene.size - cell % scene.size)
            if min(rows, columns) == 0 and rows + columns <= strength:
                return True
    return False


@numba.njit(cache=True)
def _wander(scene: _Scene, recent: np.ndarray) -> int:
    ends = scene.neighbours[scene.here]
    safe = [m for m in range(len(ends)) if _can_go(scene, m) and not _is_exposed(scene, ends[m])]
    fresh = [move for move in safe if ends[move] not in recent]
    for index in range(len(recent) - 1):
        recent[index] = recent[index + 1]
    recent[-1] = scene.here
    moves = [move for move in (fresh if fresh else safe) if move != codes.STOP]
    return _pick(moves) if moves else codes.STOP


@numba.njit(cache=True)
def _can_go(scene: _Scene, move: int) -> bool:
    cell = scene.neighbours[scene.here, move]
    return cell != codes.OFF_BOARD and scene.is_open[cell]


@numba.njit(cache=True)
def _pick(moves: list[int]) -> int:
    return moves[int(np.random.random() * len(moves))]
