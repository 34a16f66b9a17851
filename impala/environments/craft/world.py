"""Craft's grid and its rules. The cell at (x, y) has the index x * SIDE + y."""

from typing import NamedTuple

import numpy as np

from impala.environments.craft.cookbook import Cookbook

SIDE = 12
DOWN, UP, LEFT, RIGHT, USE = range(5)
OFFSETS = (-1, 1, -SIDE, SIDE)

_COPIES = 4
_WALLS = {"gold": "water", "gem": "stone"}
_COST_OF_A_SPARE = 0.3


class Layout(NamedTuple):
    grid: np.ndarray  # [SIDE * SIDE] kinds
    start: int


def draw_layout(book: Cookbook, goal: int, random: np.random.Generator) -> Layout:
    """Nothing ensures that everything can be reached."""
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
