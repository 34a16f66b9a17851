"""Draws an episode's prices so far, in bold where the asset was held."""

from collections.abc import Sequence

import cv2
import numpy as np

_WIDTH, _HEIGHT, _MARGIN = 480, 320, 32
_COLOURS = ((0, 114, 178), (213, 94, 0), (0, 158, 115), (204, 121, 167), (230, 159, 0))


def draw(closes: np.ndarray, held: Sequence[int], steps: int, title: str) -> np.ndarray:
    """`closes` is [assets, candles], in log percent. `held` has the action that led to each."""
    image = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
    changes = closes - closes[:, :1]
    rows = _HEIGHT / 2 - changes * (_HEIGHT / 2 - _MARGIN) / max(5.0, np.abs(changes).max())
    columns = np.arange(len(held)) * (_WIDTH - 1) / steps
    for asset, own in enumerate(rows):
        points, colour = np.stack([columns, own], 1).astype(int).tolist(), _COLOURS[asset % 5]
        for start, end, action in zip(points, points[1:], held[1:], strict=False):
            cv2.line(image, start, end, colour, 3 if action == asset + 1 else 1, cv2.LINE_AA)
    cv2.putText(image, title, (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (20, 20, 20), 1, cv2.LINE_AA)
    return image
