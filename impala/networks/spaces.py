"""Takes an observation space apart into the pieces that a network reads. No TensorFlow."""

from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from impala.errors import UserError
from impala.trajectory import Array, Nest


class Part(NamedTuple):
    """One Box, Discrete or Text space inside an observation space."""

    path: tuple[str | int, ...]  # The keys and indices that lead to it.
    space: gymnasium.Space

    def pick(self, observation: Nest) -> Array:
        for key in self.path:
            observation = observation[key]
        return observation

    def name(self, prefix: str) -> str:
        return "/".join([prefix, *map(str, self.path)])


class ImageShape(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool


def parts_of(space: gymnasium.Space, path: tuple[str | int, ...] = ()) -> list[Part]:
    """Returns the leaves of a space, in an order that ignores how its dicts were written."""
    if isinstance(space, spaces.Dict):
        return [part for key in sorted(space.keys()) for part in parts_of(space[key], (*path, key))]
    if isinstance(space, spaces.Tuple):
        return [part for i, child in enumerate(space) for part in parts_of(child, (*path, i))]
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.Text):
        return [Part(path, space)]
    raise UserError(
        f"The networks cannot read a {type(space).__name__} observation. Wrap the environment so "
        "that it shows Box, Discrete or Text spaces, alone or in a Tuple or Dict."
    )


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
