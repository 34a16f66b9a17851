"""A game's state: as arrays, as plain lists, at a random start, and as each agent sees it.

In the arrays, which compiled code reads, a cell is one number: `row * size + column`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

import impala.environments.pommerman.codes as codes
from impala.errors import UserError

_MOST_CUT_OFF_PASSAGES = 4

GRIDS = ("board", "bomb_blast_strength", "bomb_life", "bomb_moving_direction", "flame_life")
BOARD, BOMB_STRENGTH, BOMB_LIFE, BOMB_DIRECTION, FLAME_LIFE = range(len(GRIDS))
ROW, COLUMN, AMMO, BLAST, CAN_KICK, STEP = range(6)
MESSAGE, ALIVE = 6, 8  # Where the partner's two words start, and a flag for each agent.


def _record(*fields: str) -> np.dtype:
    return np.dtype([(field, np.int64) for field in fields])


_AGENT = _record("cell", "alive", "ammo", "blast", "can_kick")
_BOMB = _record("cell", "life", "strength", "owner", "direction")
_FLAME = _record("cell", "life")
_COUNTS = _record("step", "bombs", "flames")


class State(NamedTuple):
    board: np.ndarray  # [cells] of codes
    hidden: np.ndarray  # [cells]: the power-up under each, or PASSAGE
    agents: np.ndarray
    bombs: np.ndarray  # Oldest first; `counts` says how many are in use.
    flames: np.ndarray  # Likewise. A cell can hold several.
    counts: np.ndarray  # [1]
    neighbours: np.ndarray  # [cells, 5]: where STOP and each direction lead, or OFF_BOARD


def with_fixed_types(function: Any) -> Callable[..., Any]:
    """Decorates a compiled function so that Numba infers its argument types only once.

    Inferring the types of a `State` takes longer than playing a tick.
    """
    compiled = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        compiled = compiled or function.compile(tuple(map(numba.typeof, arguments)))
        return compiled(*arguments)

    return call


@numba.njit(cache=True)
def is_wall(code: int) -> bool:
    return codes.RIGID <= code <= codes.WOOD


@numba.njit(cache=True)
def is_power_up(code: int) -> bool:
    return codes.EXTRA_BOMB <= code <= codes.KICK


@numba.njit(cache=True)
def reach_of(board: np.ndarray, neighbours: np.ndarray, centre: int, strength: int) -> list[int]:
    """Returns the cells that a blast would burn."""
    cells = [centre]
    for direction in range(codes.UP, codes.RIGHT + 1):
        cell = centre
        for _ in range(strength - 1):
            cell = neighbours[cell, direction]
            if cell == codes.OFF_BOARD or board[cell] == codes.RIGID:
                break
            cells.append(cell)
            if board[cell] == codes.WOOD:
                break
    return cells


@functools.cache
def neighbours_on(size: int) -> np.ndarray:
    cells = np.pad(np.arange(size * size).reshape(size, size), 1, constant_values=codes.OFF_BOARD)
    shifted = (
        cells[1:-1, 1:-1],
        cells[:-2, 1:-1],
        cells[2:, 1:-1],
        cells[1:-1, :-2],
        cells[1:-1, 2:],
    )
    return np.stack(shifted, -1).reshape(size * size, len(shifted))


def from_lists(variant: codes.Variant, lists: Mapping[str, Any]) -> State:
    """Checks every index and count, since compiled code does not."""
    size, cells, players = variant.size, variant.size**2, len(variant.starts)
    if missing := {"step", "board", "hidden", "agents", "bombs", "flames"} - lists.keys():
        raise UserError(f"The state lacks {', '.join(sorted(missing))}. See Game.state().")

    def read(name: str, highest: Sequence[int], fewest: int, most: int) -> np.ndarray:
        rows = lists[name]
        if not fewest <= len(rows) <= most or any(len(row) != len(highest) for row in rows):
            count = most if fewest == most else f"at most {most}"
            raise UserError(f"The state's {name} must be {count} lists of {len(highest)} numbers.")
        table = np.array(rows, np.int64).reshape(len(rows), len(highest))
        for index in np.argwhere((table < 0) | (table > highest))[:, 0]:
            raise UserError(f"The state's {name} has {rows[index]}; the range is 0 to {highest}.")
        return table

    def pieces(name: str, dtype: np.dtype, highest: list[int], fewest: int, most: int) -> Any:
        table = read(name, [size - 1, size - 1, *highest], fewest, most)
        table[:, 1] += size * table[:, 0]
        return np.array(list(map(tuple, table[:, 1:])), dtype)

    board = read("board", [codes.FIRST_AGENT + players - 1] * size, size, size)
    items = pieces("hidden", _record("cell", "code"), [codes.KICK], 0, cells)
    hidden = np.zeros(cells, np.uint8)
    hidden[items["cell"]] = items["code"]
    agents = pieces("agents", _AGENT, [1, codes.MAX_AMMO, codes.MAX_BLAST, 1], players, players)
    bombs = pieces(
        "bombs", _BOMB, [codes.FUSE, codes.MAX_BLAST, players - 1, codes.RIGHT], 0, cells
    )
    flames = pieces("flames", _FLAME, [codes.FLAME_LIFE], 0, cells * (codes.FLAME_LIFE + 1))
    return State(
        board.astype(np.uint8).ravel(),
        hidden,
        agents,
        # Room for all that can be added before the oldest have gone.
        _with_room(bombs, players * codes.FUSE),
        _with_room(flames, cells * (codes.FLAME_LIFE + 1)),
        np.array([(lists["step"], len(bombs), len(flames))], _COUNTS),
        neighbours_on(size),
    )


def _with_room(pieces: np.ndarray, room: int) -> np.ndarray:
    return np.append(pieces, np.zeros(room, pieces.dtype))


def to_lists(state: State, size: int) -> dict[str, Any]:
    def located(pieces: np.ndarray) -> list[list[int]]:
        return [[*divmod(cell, size), *rest] for cell, *rest in pieces.tolist()]

    step, bombs, flames = state.counts.item()
    return {
        "step": step,
        "board": state.board.reshape(size, size).tolist(),
        "hidden": located(np.stack([np.arange(size * size), state.hidden], 1)[state.hidden > 0]),
        "agents": located(state.agents),
        "bombs": located(state.bombs[:bombs]),
        "flames": located(state.flames[:flames]),
    }


def draw_start(variant: codes.Variant, random: np.random.Generator) -> dict[str, Any]:
    board = _draw_walls(variant, random)
    while _count_cut_off_passages(board) > _MOST_CUT_OFF_PASSAGES:
        board = _draw_walls(variant, random)
    cells = random.choice(np.argwhere(board == codes.WOOD), variant.items, replace=False)
    items = random.integers(codes.EXTRA_BOMB, codes.KICK, variant.items, endpoint=True)
    return {
        "step": 0,
        "board": board.tolist(),
        "hidden": np.column_stack([cells, items]).tolist(),
        "agents": [[row, column, 1, 1, 2, 0] for row, column in variant.starts],
        "bombs": [],
        "flames": [],
    }


def _draw_walls(variant: codes.Variant, random: np.random.Generator) -> np.ndarray:
    size = variant.size
    board = np.full((size, size), codes.PASSAGE, np.uint8)
    kept_free = np.eye(size, dtype=bool)
    for agent, (row, column) in enumerate(variant.starts):
        board[row, column] = codes.FIRST_AGENT + agent
        kept_free[row, _inward(column)] = kept_free[_inward(row), column] = True
    if len(variant.starts) == 4:
        # Wood, never stone, lies on the straight way between neighbours.
        board[[1, -2], 4:-4] = board[4:-4, [1, -2]] = codes.WOOD

    # Walls come in pairs, mirrored in the main diagonal.
    pairs = random.permutation(np.argwhere(np.triu((board == codes.PASSAGE) & ~kept_free)))
    for wall in (codes.RIGID, codes.WOOD):
        count = (variant.walls_of_each_kind - np.count_nonzero(board == wall)) // 2
        (rows, columns), pairs = pairs[:count].T, pairs[count:]
        board[rows, columns] = board[columns, rows] = wall
    return board


def _inward(start: int) -> slice:
    return slice(1, 4) if start == 1 else slice(start - 2, start + 1)


def _count_cut_off_passages(board: np.ndarray) -> int:
    size, cells = len(board), board.ravel()
    neighbours, is_open = neighbours_on(size), cells != codes.RIGID
    reached = np.zeros(size * size + 1, bool)  # The last place is OFF_BOARD's.
    reached[(size - 2) * (size + 1)] = True  # The bottom right start.
    while ((wider := reached[neighbours].any(1) & is_open) != reached[:-1]).any():
        reached[:-1] = wider
    return int(np.count_nonzero((cells == codes.PASSAGE) & ~wider))


class Views(NamedTuple):
    """Everything that changes in an observation."""

    grids: np.ndarray  # [agents, len(GRIDS), size, size] uint8
    facts: np.ndarray  # [agents, ALIVE + agents] int16


@with_fixed_types
@numba.njit(cache=True)
def look(state: State, sight: int, heard: np.ndarray, grids: np.ndarray, facts: np.ndarray) -> None:
    """Fills the arrays of `Views`, which start as zeros. `heard` is [agents, 2]."""
    players, _, size, _ = grids.shape
    counts, board = state.counts[0], state.board
    seen = grids.reshape(players, len(GRIDS), size * size)
    for index in range(players):
        agent = state.agents[index]
        row, column = divmod(agent.cell, size)
        for cell in range(size * size):
            seen[index, BOARD, cell] = board[cell] if sight >= size else codes.FOG
        if sight < size:
            for near in range(max(0, row - sight), min(size, row + sight + 1)):
                for beside in range(max(0, column - sight), min(size, column + sight + 1)):
                    seen[index, BOARD, near * size + beside] = board[near * size + beside]
        for number in range(counts.bombs):
            bomb = state.bombs[number]
            if seen[index, BOARD, bomb.cell] != codes.FOG:
                seen[index, BOMB_STRENGTH, bomb.cell] = bomb.strength
                seen[index, BOMB_LIFE, bomb.cell] = bomb.life
                seen[index, BOMB_DIRECTION, bomb.cell] = bomb.direction
        for number in range(counts.flames):
            flame = state.flames[number]
            if seen[index, BOARD, flame.cell] != codes.FOG:
                seen[index, FLAME_LIFE, flame.cell] = flame.life + 1
        own = (row, column, agent.ammo, agent.blast, agent.can_kick, counts.step)
        for place, fact in enumerate(own):
            facts[index, place] = fact
        facts[index, MESSAGE], facts[index, MESSAGE + 1] = heard[index, 0], heard[index, 1]
        for other in range(players):
            facts[index, ALIVE + other] = state.agents[other].alive
