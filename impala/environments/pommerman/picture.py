"""Draws a game's state."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

import impala.environments.pommerman.codes as codes

Colour = tuple[int, int, int]

_CELL = 32
_FLOOR = (226, 232, 214)
_INK, _PAPER = (25, 25, 25), (255, 255, 255)
_TILES = {codes.RIGID: (84, 88, 96), codes.WOOD: (176, 132, 84), codes.FLAME: (255, 150, 30)}
_POWER_UPS = {codes.EXTRA_BOMB: "B", codes.LONGER_BLAST: "R", codes.KICK: "K"}
# Partners have related colours.
_AGENTS = ((200, 40, 40), (30, 90, 200), (190, 70, 160), (0, 140, 150))


def draw(state: Mapping[str, Any]) -> np.ndarray:
    """Agents show their ids and bombs their fuses. Power-ups are B (bomb), R (range), K (kick)."""
    board = np.array(state["board"])
    image = np.full((len(board) * _CELL, len(board) * _CELL, 3), _PAPER, np.uint8)
    for (row, column), code in np.ndenumerate(board):
        top, left = row * _CELL, column * _CELL
        image[top + 1 : top + _CELL, left + 1 : left + _CELL] = _TILES.get(code, _FLOOR)
        if code in _POWER_UPS:
            _token(image, row, column, 10, (40, 150, 60), _POWER_UPS[code])
    for row, column, life, *_ in state["bombs"]:
        # Larger than an agent, so that it shows under one.
        _token(image, row, column, 15, _INK, str(life))
    for agent, (row, column, alive, *_) in enumerate(state["agents"]):
        if alive:
            _token(image, row, column, 12, _AGENTS[agent], str(agent))
    return image


def _token(image: np.ndarray, row: int, column: int, radius: int, fill: Colour, text: str) -> None:
    x, y = column * _CELL + _CELL // 2, row * _CELL + _CELL // 2
    cv2.circle(image, (x, y), radius, fill, cv2.FILLED, cv2.LINE_AA)
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, 0.5
    (width, height), _ = cv2.getTextSize(text, font, scale, 1)
    cv2.putText(image, text, (x - width // 2, y + height // 2), font, scale, _PAPER, 1, cv2.LINE_AA)
