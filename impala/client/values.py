"""The values that a message may hold, images among them, and the limits on their size."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_FRAME_BYTES = 2**24
MAX_INFLATED_BYTES = 2**24  # Of all the compressed arrays in a message.
MAX_DEPTH = 16
MAX_VALUES = 2**17  # Outside arrays. Reading one takes a microsecond, during which others wait.
VALUES_FOR_AN_ARRAY = 128  # What reading one costs.
MAX_RANK = 8

_NUMERIC = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|[<>|=](b1|[iu][1248]|f[248])")
_SCALED = {"L": 1, "RGB": 3, "YCbCr": 3, "LAB": 3, "HSV": 3, "RGBA": 4, "CMYK": 4}  # Channels
_AS_THEY_ARE = {"P": ("u1", 1), "LA": ("u1", 2), "F": ("<f4", 1), "I": ("<i4", 1)}


class WireError(ValueError):
    """Bytes that are no message, or a value that cannot become one."""


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise WireError(f"The message nests deeper than the limit of {MAX_DEPTH}.")


def check_count(values: int) -> None:
    if values > MAX_VALUES:
        raise WireError(f"The message has over {MAX_VALUES:,} values. Send them as one array.")


def numeric_dtype(name: str) -> np.dtype:
    if not _NUMERIC.fullmatch(name):
        raise WireError(f"An array holds numbers or bools, not {name[:40]!r}.")
    return np.dtype(name)


def array_from(data: bytes, dtype: np.dtype, shape: Sequence[int], order: str = "C") -> np.ndarray:
    # An empty array's other sides could still overflow.
    if len(shape) > MAX_RANK or math.prod(filter(None, shape)) > MAX_FRAME_BYTES:
        raise WireError("An array's shape is beyond the limits.")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise WireError(f"{len(data)} bytes are no {dtype} array of the shape {tuple(shape)}.")
    values = np.frombuffer(data, dtype)
    return values.reshape(shape[::-1]).T if order == "F" else values.reshape(shape)


class RLXMessageImage:
    """Wraps a Pillow image. Its receiver gets an array: floats from 0 to 1 for L, RGB and RGBA."""

    def __init__(self, image: Any) -> None:
        self.image = image


class ScaledPixels(np.ndarray):
    """Floats that were sent as bytes, which a space of bytes may therefore take back."""


def as_image(value: Any) -> Any:
    """Returns the Pillow image that `value` is or wraps, or None."""
    if isinstance(value, RLXMessageImage):
        return value.image
    return value if hasattr(value, "getbands") else None


def pixels(mode: str, width: int, height: int, data: bytes) -> np.ndarray:
    if mode == "1":
        if width * height > MAX_INFLATED_BYTES:
            raise WireError(f"An image has {MAX_INFLATED_BYTES:,} pixels at most.")
        rows = array_from(data, np.dtype("u1"), (height, -(-width // 8)))
        return np.unpackbits(rows, axis=1, count=width).astype(bool)
    if mode not in _SCALED and mode not in _AS_THEY_ARE:
        raise WireError(f"Unknown image mode {mode[:20]!r}.")
    dtype, channels = _AS_THEY_ARE.get(mode) or ("u1", _SCALED[mode])
    shape = (height, width, channels) if channels > 1 else (height, width)
    values = array_from(data, np.dtype(dtype), shape)
    # Dividing by 255 would differ from RELAAX in the last bit.
    return (values * np.float32(1 / 255)).view(ScaledPixels) if mode in _SCALED else values
