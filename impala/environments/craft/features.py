"""What an agent sees: a near view, a pooled far view, its inventory, its facing and a zero."""

import functools

import numpy as np

from impala.environments.craft.world import SIDE, World

_VIEW = 5  # Cells across the near view, and across each block of the far one.
_DIRECTIONS = 4


def feature_count(kinds: int) -> int:
    return (2 * _VIEW**2 + 1) * kinds + _DIRECTIONS + 1


def features(world: World) -> np.ndarray:
    kinds, cells = len(world.inventory), world.grid.nonzero()[0]
    size, after_views = feature_count(kinds), 2 * _VIEW**2 * kinds
    values = np.zeros(size + kinds, np.float32)
    values[_slots(kinds)[world.position].take(cells, 1) + world.grid[cells]] = 1
    values[after_views : after_views + kinds] = world.inventory
    values[after_views + kinds + world.facing] = 1
    return values[:size]


def features_by_name(world: World) -> dict[str, np.ndarray]:
    kinds, values = len(world.inventory), features(world)
    views, inventory, direction = np.split(values[:-1], [-kinds - _DIRECTIONS, -_DIRECTIONS])
    near, far = views.reshape(2, _VIEW, _VIEW, kinds)
    grid = np.eye(kinds, dtype=np.float32)[world.grid].reshape(SIDE, SIDE, kinds)
    grid[..., 0] = 0
    return {
        "features_ego": near,
        "features_ego_large": far,
        "features_global": grid,
        "pos": np.array(divmod(world.position, SIDE), np.float32),
        "direction": direction,
        "inventory": inventory,
    }


@functools.cache
def _slots(kinds: int) -> np.ndarray:
    """Returns [position, view, cell]: where a cell's one-hot starts, or the end if out of sight."""
    points = np.indices((SIDE, SIDE)).reshape(2, -1)
    offsets = points[:, None, :] - points[:, :, None]
    x, y = near = offsets + _VIEW // 2
    is_near = ((near >= 0) & (near < _VIEW)).all(0)
    near_slots = np.where(is_near, (x * _VIEW + y) * kinds, feature_count(kinds))
    x, y = (offsets + _VIEW**2 // 2) // _VIEW  # The far view always holds the whole grid.
    return np.stack([near_slots, (_VIEW**2 + x * _VIEW + y) * kinds], 1)
