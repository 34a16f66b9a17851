"""What each agent sees, as arrays."""

from typing import NamedTuple

import numba
import numpy as np

from impala.environments.pommerman import codes
from impala.environments.pommerman.state import State

GRIDS = ("board", "bomb_blast_strength", "bomb_life", "bomb_moving_direction", "flame_life")
BOARD, BOMB_STRENGTH, _BOMB_LIFE, _BOMB_DIRECTION, _FLAME_LIFE = range(len(GRIDS))
ROW, COLUMN, AMMO, BLAST, CAN_KICK, STEP = range(6)
MESSAGE, ALIVE = 6, 8  # Where the partner's two words start, and a flag for each agent.


class Views(NamedTuple):
    """Everything that changes in an observation."""

    grids: np.ndarray  # [agents, len(GRIDS), size, size] uint8
    facts: np.ndarray  # [agents, ALIVE + agents] int16


@numba.njit(cache=True)
def look(state: State, sight: int, heard: np.ndarray, grids: np.ndarray, facts: np.ndarray) -> None:
    """Fills the arrays of `Views`, which start as zeros. `heard` is [agents, 2]."""
    players, _, size, _ = grids.shape
    counts, board = state.counts[0], state.board
    for index, agent in enumerate(state.agents):
        row, column = divmod(agent.cell, size)
        seen = grids[index].reshape(len(GRIDS), size * size)
        for seen_row in range(size):
            for seen_column in range(size):
                cell = seen_row * size + seen_column
                is_near = max(abs(seen_row - row), abs(seen_column - column)) <= sight
                seen[BOARD, cell] = board[cell] if is_near else codes.FOG
        for bomb in state.bombs[: counts.bombs]:
            if seen[BOARD, bomb.cell] != codes.FOG:
                seen[BOMB_STRENGTH, bomb.cell] = bomb.strength
                seen[_BOMB_LIFE, bomb.cell] = bomb.life
                seen[_BOMB_DIRECTION, bomb.cell] = bomb.direction
        for flame in state.flames[: counts.flames]:
            if seen[BOARD, flame.cell] != codes.FOG:
                seen[_FLAME_LIFE, flame.cell] = flame.life + 1
        own = (row, column, agent.ammo, agent.blast, agent.can_kick, counts.step)
        for place, fact in enumerate(own):
            facts[index, place] = fact
        facts[index, MESSAGE], facts[index, MESSAGE + 1] = heard[index, 0], heard[index, 1]
        for other in range(players):
            facts[index, ALIVE + other] = state.agents[other].alive
