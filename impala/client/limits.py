"""What a message may hold. Both ends check every one that they read."""

import math
import re
from collections.abc import Sequence

import numpy as np

MAX_FRAME_BYTES = 2**24
MAX_INFLATED_BYTES = 2**24  # Of all the compressed arrays in a message.
MAX_DEPTH = 16
MAX_VALUES = 2**17  # Outside arrays. Reading one takes a microsecond, during which others wait.
VALUES_FOR_AN_ARRAY = 128  # What reading one costs.
MAX_RANK = 8

_NUMERIC = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|[<>|=](b1|[iu][1248]|f[248])")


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
