"""One tick of the game: flames age, bombs are laid, pieces move, and bombs go off.

A piece is an agent or a bomb; agents come first. It has a home, where it began the tick, and a
goal. Conflicts send goals back home, and nothing moves until all of them are settled.
"""

from typing import NamedTuple

import numba
import numpy as np

import impala.environments.pommerman.codes as codes
from impala.environments.pommerman.state import (
    State,
    is_power_up,
    is_wall,
    reach_of,
    with_fixed_types,
)

_AGENTS, _BOMBS = 0, 1
_NONE = -1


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
                for cell in reach_of(state.board, state.neighbours, bomb.cell, bomb.strength):
                    burnt[cell] = True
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


class _Plan(NamedTuple):
    num_agents: int
    home: np.ndarray  # [pieces]; OFF_BOARD for the dead
    goal: np.ndarray
    paired: np.ndarray  # [pieces]: the other piece in a kick
    # [2, cells]: agents and bombs that have sought a cell. One that is sent back is not taken off,
    # and so goes on blocking that cell, as in the reference engine.
    tally: np.ndarray


@numba.njit(cache=True)
def move(state: State, moves: np.ndarray, blast_cap: int) -> None:
    _lay_bombs(state, moves)
    plan = _set_goals(state, moves)
    _forbid_swaps(plan)
    _settle_contests(plan)
    if _kick(state, moves, plan):
        _settle_late_conflicts(plan)
    _arrive(state, plan, blast_cap)


@numba.njit(cache=True)
def _lay_bombs(state: State, moves: np.ndarray) -> None:
    counts = state.counts[0]
    for index, agent in enumerate(state.agents):
        lays = agent.alive and moves[index] == codes.LAY_BOMB and agent.ammo > 0
        for bomb in state.bombs[: counts.bombs]:
            lays = lays and bomb.cell != agent.cell
        if lays:
            agent.ammo -= 1
            bomb = state.bombs[counts.bombs]
            bomb.cell, bomb.life, bomb.strength = agent.cell, codes.FUSE, agent.blast
            bomb.owner, bomb.direction = index, codes.STOP
            counts.bombs += 1


@numba.njit(cache=True)
def _set_goals(state: State, moves: np.ndarray) -> _Plan:
    num_agents, bombs = len(state.agents), state.bombs[: state.counts[0].bombs]
    home, goal, paired = np.full((3, num_agents + len(bombs)), _NONE)
    for piece, agent in enumerate(state.agents):
        if agent.alive:
            home[piece] = goal[piece] = agent.cell
            state.board[agent.cell] = codes.PASSAGE
            if moves[piece] != codes.LAY_BOMB:
                cell = state.neighbours[agent.cell, moves[piece]]
                if cell != codes.OFF_BOARD and not is_wall(state.board[cell]):
                    goal[piece] = cell
    for piece, bomb in enumerate(bombs, num_agents):
        home[piece] = goal[piece] = bomb.cell
        state.board[bomb.cell] = codes.PASSAGE
        cell = state.neighbours[bomb.cell, bomb.direction]
        if _admits_bomb(state.board, cell):
            goal[piece] = cell
    return _Plan(num_agents, home, goal, paired, np.zeros((2, len(state.board)), np.int16))


@numba.njit(cache=True)
def _admits_bomb(board: np.ndarray, cell: int) -> bool:
    return cell != codes.OFF_BOARD and not is_wall(board[cell]) and not is_power_up(board[cell])


@numba.njit(cache=True)
def _forbid_swaps(plan: _Plan) -> None:
    home, goal = plan.home, plan.goal
    for later in range(len(home)):
        for earlier in range(later):
            if goal[later] == home[earlier] and goal[earlier] == home[later]:
                goal[later] = home[later]
                # An agent carries on against a bomb, which it may yet kick.
                if (earlier < plan.num_agents) == (later < plan.num_agents):
                    goal[earlier] = home[earlier]


@numba.njit(cache=True)
def _aim(plan: _Plan, piece: int, cell: int) -> None:
    plan.goal[piece] = cell
    plan.tally[_AGENTS if piece < plan.num_agents else _BOMBS, cell] += 1


@numba.njit(cache=True)
def _settle_contests(plan: _Plan) -> None:
    for piece, goal in enumerate(plan.goal):
        if goal != codes.OFF_BOARD:
            _aim(plan, piece, goal)
    changed = True
    while changed:
        changed = False
        for piece, home in enumerate(plan.home):
            goal = plan.goal[piece]
            if goal != home and max(plan.tally[_AGENTS, goal], plan.tally[_BOMBS, goal]) > 1:
                _aim(plan, piece, home)
                changed = True


@numba.njit(cache=True)
def _kick(state: State, moves: np.ndarray, plan: _Plan) -> bool:
    """Settles each meeting of an agent and a bomb, and returns whether any goal was set."""
    # New goals wait until every bomb has been seen, so that no kick depends on another.
    queued = []
    for bomb in range(plan.num_agents, len(plan.home)):
        cell = plan.goal[bomb]
        for agent in range(plan.num_agents):
            if plan.goal[agent] != cell:
                continue
            if plan.home[agent] == cell:
                if plan.home[bomb] != cell:
                    queued.append((bomb, plan.home[bomb]))
                continue
            target = state.neighbours[cell, moves[agent]]
            if (
                state.agents[agent].can_kick
                and _admits_bomb(state.board, target)
                and plan.tally[_AGENTS, target] == plan.tally[_BOMBS, target] == 0
            ):
                plan.tally[_BOMBS, cell] = 0
                state.bombs[bomb - plan.num_agents].direction = moves[agent]
                plan.paired[agent], plan.paired[bomb] = bomb, agent
                queued.append((bomb, target))
            else:
                queued.append((bomb, plan.home[bomb]))
                queued.append((agent, plan.home[agent]))
    for piece, cell in queued:
        _aim(plan, piece, cell)
    return len(queued) > 0


@numba.njit(cache=True)
def _settle_late_conflicts(plan: _Plan) -> None:
    changed = True
    while changed:
        changed = False
        for piece, home in enumerate(plan.home):
            goal, other = plan.goal[piece], plan.paired[piece]
            own_kind = _AGENTS if piece < plan.num_agents else _BOMBS
            is_blocked = plan.tally[own_kind, goal] > 1 or plan.tally[1 - own_kind, goal] > 0
            if (goal != home or other != _NONE) and is_blocked:
                _aim(plan, piece, home)
                if other != _NONE:
                    _aim(plan, other, plan.home[other])
                    plan.paired[piece] = plan.paired[other] = _NONE
                changed = True


@numba.njit(cache=True)
def _arrive(state: State, plan: _Plan, blast_cap: int) -> None:
    for piece, bomb in enumerate(state.bombs[: state.counts[0].bombs], plan.num_agents):
        if plan.goal[piece] == bomb.cell and plan.paired[piece] == _NONE:
            bomb.direction = codes.STOP
        bomb.cell = plan.goal[piece]
    for piece, agent in enumerate(state.agents):
        if plan.goal[piece] == plan.home[piece]:
            continue
        agent.cell = plan.goal[piece]
        found = state.board[agent.cell]
        if found == codes.EXTRA_BOMB:
            agent.ammo = min(agent.ammo + 1, codes.MAX_AMMO)
        elif found == codes.LONGER_BLAST:
            agent.blast = min(agent.blast + 1, blast_cap)
        elif found == codes.KICK:
            agent.can_kick = 1
