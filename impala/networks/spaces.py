"""How a network reads a Box. No TensorFlow."""

from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces


class ImageShape(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool


def input_scale(space: gymnasium.Space) -> float:
    """Bytes are divided by their declared top: 255 for pixels, and 1 for flags."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return 1 / max(1, int(space.high.max()))
    return 1.0


def image_shape(space: gymnasium.Space) -> ImageShape | None:
    """Returns how a space reads as an image, or None if it cannot be one."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return None
    if len(space.shape) == 2:
        return ImageShape(space.shape[0], space.shape[1], 1, channels_first=False)
    first, middle, last = space.shape
    if first < min(middle, last):
        return ImageShape(middle, last, first, channels_first=True)
    return ImageShape(first, middle, last, channels_first=False)
