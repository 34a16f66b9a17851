"""Draws the task, the grid and the inventory."""

import cv2
import numpy as np

from impala.environments.craft.cookbook import Cookbook
from impala.environments.craft.world import OFFSETS, SIDE, World

_BAR, _CELL = 20, 10
_FLOOR, _INK, _AGENT = (238, 238, 230), (20, 20, 20), (210, 30, 30)
_COLOURS = {
    "boundary": (60, 60, 60),
    "workshop0": (150, 60, 190),
    "workshop1": (240, 110, 180),
    "workshop2": (250, 140, 20),
    "water": (60, 130, 230),
    "stone": (110, 100, 90),
    "iron": (100, 130, 160),
    "grass": (70, 170, 60),
    "wood": (140, 85, 35),
    "rock": (175, 175, 175),
    "gold": (245, 205, 20),
    "gem": (20, 215, 205),
}


def draw(book: Cookbook, world: World, task: str, zoom: int = 1) -> np.ndarray:
    """Returns RGB bytes, 160x120 times `zoom`. Up is towards the top."""
    bar, cell = _BAR * zoom, _CELL * zoom
    image = np.full((2 * bar + SIDE * cell, SIDE * cell, 3), _FLOOR, np.uint8)

    def centre(index: int) -> np.ndarray:
        x, y = divmod(index, SIDE)
        return np.array([x * cell, bar + (SIDE - 1 - y) * cell]) + cell // 2

    for index in world.grid.nonzero()[0].tolist():
        left, top = centre(index) - cell // 2
        image[top : top + cell, left : left + cell] = _COLOURS.get(book.kinds[world.grid[index]], 0)
    here, ahead = centre(world.position), centre(world.position + OFFSETS[world.facing])
    cv2.circle(image, here.tolist(), cell // 3, _AGENT, cv2.FILLED)
    cv2.line(image, here.tolist(), ((here + ahead) // 2).tolist(), _AGENT, zoom)
    held = [f"{n} {name}" for name, n in zip(book.kinds, world.inventory, strict=True) if n]
    lines = [(task, 14, 0.4), (", ".join(held[:3]), 148, 0.27), (", ".join(held[3:]), 157, 0.27)]
    for text, y, size in lines:
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(image, text, (2 * zoom, y * zoom), font, size * zoom, _INK, 1, cv2.LINE_AA)
    return image
