"""One tick: flames age, pieces move, bombs go off, and the board is redrawn."""

import numba
import numpy as np

from impala.environments.pommerman import codes
from impala.environments.pommerman.movement import move
from impala.environments.pommerman.state import State, with_fixed_types


@with_fixed_types
@numba.njit(cache=True)
def tick(state: State, moves: np.ndarray, blast_cap: int) -> tuple[int, int]:
    """Returns who is alive afterwards, as a bit for each agent, and the ticks played."""
    _age_flames(state)
    move(state, moves, blast_cap)
    _set_off_bombs(state)
    state.counts[0].step += 1
    return _redraw(state), state.counts[0].step


@numba.njit(cache=True)
def _age_flames(state: State) -> None:
    kept = 0
    for flame in state.flames[: state.counts[0].flames]:
        if flame.life:
            flame.life -= 1
            state.flames[kept] = flame
            kept += 1
        else:
            state.board[flame.cell] = state.hidden[flame.cell]
            state.hidden[flame.cell] = codes.PASSAGE
    state.counts[0].flames = kept
    # A power-up that was uncovered under a younger flame is lost.
    for flame in state.flames[:kept]:
        state.board[flame.cell] = codes.FLAME


@numba.njit(cache=True)
def _set_off_bombs(state: State) -> None:
    counts = state.counts[0]
    for bomb in state.bombs[: counts.bombs]:
        bomb.life -= 1
    burnt = np.zeros(len(state.board), np.bool_)
    while True:
        kept = 0
        for bomb in state.bombs[: counts.bombs]:
            if bomb.life <= 0 or burnt[bomb.cell] or state.board[bomb.cell] == codes.FLAME:
                owner = state.agents[bomb.owner]
                owner.ammo = min(owner.ammo + 1, codes.MAX_AMMO)
                _burn(state, bomb.cell, bomb.strength, burnt)
            else:
                state.bombs[kept] = bomb
                kept += 1
        if kept == counts.bombs:
            break
        counts.bombs = kept
    for cell in range(len(burnt)):
        if burnt[cell]:
            flame = state.flames[counts.flames]
            flame.cell, flame.life = cell, codes.FLAME_LIFE
            counts.flames += 1


@numba.njit(cache=True)
def _burn(state: State, centre: int, strength: int, burnt: np.ndarray) -> None:
    burnt[centre] = True
    for direction in range(codes.UP, codes.RIGHT + 1):
        cell = centre
        for _ in range(strength - 1):
            cell = state.neighbours[cell, direction]
            if cell == codes.OFF_BOARD or state.board[cell] == codes.RIGID:
                break
            burnt[cell] = True
            if state.board[cell] == codes.WOOD:
                break


@numba.njit(cache=True)
def _redraw(state: State) -> int:
    for bomb in state.bombs[: state.counts[0].bombs]:
        state.board[bomb.cell] = codes.BOMB
    for flame in state.flames[: state.counts[0].flames]:
        state.board[flame.cell] = codes.FLAME
    living = 0
    for index, agent in enumerate(state.agents):
        if state.board[agent.cell] == codes.FLAME:
            agent.alive = 0
        if agent.alive:
            state.board[agent.cell] = codes.FIRST_AGENT + index
            living |= 1 << index
    return living
