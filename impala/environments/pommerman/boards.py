"""Generates the random board on which a game starts."""

from typing import Any

import numpy as np

import impala.environments.pommerman.codes as codes
from impala.environments.pommerman.state import neighbours_on

_MOST_CUT_OFF_PASSAGES = 4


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
