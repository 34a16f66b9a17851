"""Craft's grid, its rules and its observations. The cell (x, y) has the index x * SIDE + y."""

import functools
from typing import NamedTuple

import numpy as np

from impala.environments.craft.cookbook import Cookbook

SIDE = 12
DOWN, UP, LEFT, RIGHT, USE = range(5)
OFFSETS = (-1, 1, -SIDE, SIDE)

_COPIES = 4
_WALLS = {"gold": "water", "gem": "stone"}
_COST_OF_A_SPARE = 0.3
_VIEW = 5  # Cells across the near view, and across each block of the far one.
_DIRECTIONS = 4


class Layout(NamedTuple):
    grid: np.ndarray  # [SIDE * SIDE] kinds
    start: int


def draw_layout(book: Cookbook, goal: int, random: np.random.Generator) -> Layout:
    """Returns a random grid and starting cell. Some things may be out of reach."""
    grid = np.full((SIDE, SIDE), book.kind("boundary"))
    grid[1:-1, 1:-1] = 0
    needed, scattered = book.needs(goal), list(book.workshops)
    for kind in book.primitives:
        if not (wall := _WALLS.get(book.kinds[kind])):
            scattered += [kind] * _COPIES
        elif kind in needed:
            x = random.choice(np.flatnonzero(grid[:, 1] == 0))
            ring = grid[x - 1 : x + 2, :3]
            ring[ring == 0] = book.kind(wall)
            grid[x, 1] = kind
    cells = grid.ravel()
    start, *places = random.permutation(np.flatnonzero(cells == 0))[: 1 + len(scattered)].tolist()
    cells[places] = scattered
    return Layout(cells, start)


class World:
    """The state of one episode: the grid, and the agent's position, facing and inventory."""

    def __init__(self, book: Cookbook, layout: Layout) -> None:
        self._book = book
        self.grid = layout.grid.copy()
        self.position, self.facing = layout.start, DOWN
        self.inventory = [0] * len(book.kinds)

    def act(self, action: int) -> None:
        if action == USE:
            self._use(self.position + OFFSETS[self.facing])
            return
        self.facing = action
        if not self.grid.item(ahead := self.position + OFFSETS[action]):
            self.position = ahead

    def reward_for(self, goal: int) -> float | None:
        """Returns None until the goal is held."""
        if not self.inventory[goal]:
            return None
        return max(0.0, 1 - _COST_OF_A_SPARE * (sum(self.inventory) - self.inventory[goal]))

    def _use(self, cell: int) -> None:
        book, inventory, kind = self._book, self.inventory, self.grid.item(cell)
        if kind in book.workshops:
            book.work(kind, inventory)
        elif kind in book.primitives:
            inventory[kind] += 1
            self.grid[cell] = 0
        elif book.kinds[kind] == "water" and inventory[book.kind("bridge")]:
            inventory[book.kind("bridge")] -= 1
            self.grid[cell] = 0
        elif book.kinds[kind] == "stone" and inventory[book.kind("axe")]:
            self.grid[cell] = 0


def feature_count(kinds: int) -> int:
    return (2 * _VIEW**2 + 1) * kinds + _DIRECTIONS + 1


def features(world: World) -> np.ndarray:
    """Returns the observation: a near view, a pooled far view, inventory, facing and a zero."""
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
