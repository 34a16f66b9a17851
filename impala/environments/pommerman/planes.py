"""What a network sees of the game: planes centred on its own agent.

Everything here follows from that agent's observation, so fog hides what it should.
"""

import numba
import numpy as np

import impala.environments.pommerman.codes as codes
import impala.environments.pommerman.views as views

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
            planes[y, x, OWN_AMMO] = min(TOP, 3 * facts[views.AMMO])
            planes[y, x, OWN_BLAST] = facts[views.BLAST]
            planes[y, x, OWN_KICK] = TOP * facts[views.CAN_KICK]
            planes[y, x, CLOCK] = TOP * facts[views.STEP] // codes.MAX_TICKS
    for cell in range(size * size):
        code = seen[views.BOARD, cell]
        y, x = cell // size - facts[views.ROW] + REACH, cell % size - facts[views.COLUMN] + REACH
        is_enemy = code >= codes.FIRST_AGENT and code != partner and not y == x == REACH
        if not (0 <= y < side and 0 <= x < side):
            if is_enemy:
                planes[min(max(y, 0), side - 1), min(max(x, 0), side - 1), FAR_ENEMY] = TOP
            continue
        planes[y, x, STONE] = TOP * (code == codes.RIGID)
        planes[y, x, WOOD] = TOP * (code == codes.WOOD)
        planes[y, x, BOMB_STRENGTH] = min(TOP, 2 * seen[views.BOMB_STRENGTH, cell])
        planes[y, x, ROLLING] = TOP * (seen[views.BOMB_DIRECTION, cell] > 0)
        planes[y, x, FLAME] = 3 * seen[views.FLAME_LIFE, cell]
        planes[y, x, DANGER] = danger[cell]
        planes[y, x, ENEMY] = TOP * is_enemy
        planes[y, x, PARTNER] = TOP * (code == partner)
        if codes.EXTRA_BOMB <= code <= codes.KICK:
            planes[y, x, EXTRA_BOMB + code - codes.EXTRA_BOMB] = TOP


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


@numba.njit(cache=True)
def _danger(seen: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    danger = np.zeros(seen.shape[1], np.int64)
    bombs, has_spread = seen[views.BOMB_LIFE].nonzero()[0], True
    while has_spread:  # One bomb sets off another.
        has_spread = False
        for bomb in bombs:
            urgency = max(danger[bomb], TOP + 1 - seen[views.BOMB_LIFE, bomb])
            for cell in reach_of(
                seen[views.BOARD], neighbours, bomb, seen[views.BOMB_STRENGTH, bomb]
            ):
                if danger[cell] < urgency:
                    danger[cell], has_spread = urgency, True
    return danger
