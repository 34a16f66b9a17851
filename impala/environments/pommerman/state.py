"""A game's state as arrays for compiled code, and as plain lists for people and files.

In the arrays a cell is one number, `row * size + column`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

import impala.environments.pommerman.codes as codes
from impala.errors import UserError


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
