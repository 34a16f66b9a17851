"""Rewards that lead a learner to its first wins. Without them it learns only never to bomb."""

import numba
import numpy as np

import impala.environments.pommerman.codes as codes
import impala.environments.pommerman.planes as planes
import impala.environments.pommerman.views as views

FOR_A_LOSS = 1.0  # Cancels it. A beginner's bombs mostly kill it, and it must keep laying them.
_EACH_DANGER = -0.02
_EACH_STEP_TO_AN_ENEMY = -0.04
_EACH_POWER_UP = 0.05
_EACH_TARGET = 0.1
_FARTHEST = 20


@numba.njit(cache=True)
def appraise(
    grids: np.ndarray, facts: np.ndarray, partner: int, neighbours: np.ndarray, danger: int
) -> tuple[float, float]:
    """Returns how promising an agent's position is, and what it would earn by laying a bomb.

    The agent is paid the change in the first (Ng et al. 1999), which going in circles cannot raise.
    """
    size = grids.shape[-1]
    board, here = grids[views.BOARD].ravel(), facts[views.ROW] * size + facts[views.COLUMN]
    is_enemy = (board >= codes.FIRST_AGENT) & (board != partner)
    is_enemy[here] = False
    promise = (
        _EACH_DANGER * danger
        + _EACH_STEP_TO_AN_ENEMY * _steps_to(is_enemy, board, neighbours, here)
        + _EACH_POWER_UP * (facts[views.BLAST] + facts[views.CAN_KICK])
    )
    targets = 0
    if facts[views.AMMO] and not danger:
        for cell in planes.reach_of(board, neighbours, here, facts[views.BLAST]):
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
