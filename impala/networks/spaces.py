"""How a network reads a part of a space. No TensorFlow."""

import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from impala.spaces import choice_counts


class ImageShape(NamedTuple):
    height: int
    width: int
    channels: int  # Of all frames together.
    channels_first: bool
    frames: int = 1


def input_scale(space: gymnasium.Space) -> float:
    """Bytes are divided by their declared top: 255 for pixels, and 1 for flags."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return 1 / max(1, int(space.high.max()))
    return 1.0


def flat_size(space: Any) -> int:
    """Returns the length of a part as a vector, with its choices one-hot."""
    return sum(choice_counts(space)) or math.prod(space.shape)


def image_shape(space: gymnasium.Space, stacked_images: bool) -> ImageShape | None:
    """Returns how a space reads as an image, or None if it cannot be one.

    With `stacked_images`, a Box of four axes is a stack of frames along the first.
    """
    ranks = (2, 3, 4) if stacked_images else (2, 3)
    if not isinstance(space, spaces.Box) or len(space.shape) not in ranks:
        return None
    if len(space.shape) == 2:
        return ImageShape(space.shape[0], space.shape[1], 1, channels_first=False)
    frames, first, middle, last = (1, *space.shape)[-4:]
    if first < min(middle, last):
        return ImageShape(middle, last, frames * first, channels_first=True, frames=frames)
    return ImageShape(first, middle, frames * last, channels_first=False, frames=frames)
