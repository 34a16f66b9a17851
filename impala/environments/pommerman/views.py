"""What each agent sees, as arrays."""

from typing import NamedTuple

import numba
import numpy as np

import impala.environments.pommerman.codes as codes
from impala.environments.pommerman.state import State, with_fixed_types

GRIDS = ("board", "bomb_blast_strength", "bomb_life", "bomb_moving_direction", "flame_life")
BOARD, BOMB_STRENGTH, BOMB_LIFE, BOMB_DIRECTION, FLAME_LIFE = range(len(GRIDS))
ROW, COLUMN, AMMO, BLAST, CAN_KICK, STEP = range(6)
MESSAGE, ALIVE = 6, 8  # Where the partner's two words start, and a flag for each agent.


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
