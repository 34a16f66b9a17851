"""Unrolls and weights as bytes. No TensorFlow."""

import collections
import io
from collections.abc import Mapping, Sequence

import lz4.block
import numpy as np

from impala.specs.frames import overlap_axis
from impala.specs.trajectory import Weights

Serialized = list  # [the shape, whether it is compressed, its bytes, its planes' numbers or None]

_SMALLEST_COMPRESSED = 2**14
_PAYS_BELOW = 0.8  # Of the plain size.
_TURNS_BETWEEN_TRIES = 50


class Compressor:
    """Sends each plane of stacked frames once, and compresses the arrays where that pays."""

    def __init__(self) -> None:
        self._plain_turns: collections.Counter[int] = collections.Counter()

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[Serialized]:
        return [self._pack(index, array) for index, array in enumerate(arrays)]

    def _pack(self, index: int, array: np.ndarray) -> Serialized:
        numbers = None
        if (axis := _stack_axis(array.shape, array.dtype)) is None:
            data = array.tobytes()
        else:
            planes = np.ascontiguousarray(np.moveaxis(array, axis, 2))
            known: dict[bytes, int] = {}
            rows = planes.reshape(np.prod(planes.shape[:3]), -1)
            numbers = [known.setdefault(row.tobytes(), len(known)) for row in rows]
            data = b"".join(known)
        self._plain_turns[index] -= 1
        if len(data) >= _SMALLEST_COMPRESSED and self._plain_turns[index] < 0:
            if len(compressed := lz4.block.compress(data)) < _PAYS_BELOW * len(data):
                return [array.shape, True, compressed, numbers]
            self._plain_turns[index] = _TURNS_BETWEEN_TRIES
        return [array.shape, False, data, numbers]


def unpack(packed: Serialized, dtype: np.dtype) -> np.ndarray:
    shape, is_compressed, data, numbers = packed
    values = np.frombuffer(lz4.block.decompress(data) if is_compressed else data, dtype)
    if (axis := _stack_axis(shape, dtype)) is None:
        return values.reshape(shape)
    plane = [size for index, size in enumerate(shape) if index not in (0, 1, axis)]
    planes = values.reshape(-1, *plane)[np.reshape(numbers, (*shape[:2], -1))]
    # Stacking is several times quicker than copying an array whose axis has been moved last.
    return np.stack(list(np.moveaxis(planes, 2, 0)), axis)


def size_of(packed: Serialized) -> int:
    return len(packed[2]) + 2 * len(packed[3] or ())


def _stack_axis(shape: Sequence[int], dtype: np.dtype) -> int | None:
    """Of [T + 1, B, ...]."""
    axis = overlap_axis(tuple(shape[2:]), dtype)
    return None if axis is None else 2 + axis


def pack_weights(weights: Weights, versions: Mapping[str, int]) -> bytes:
    named = {f"{policy}/{name}": w for policy, own in weights.items() for name, w in own.items()}
    named |= {policy: np.array(version) for policy, version in versions.items()}
    np.savez(file := io.BytesIO(), allow_pickle=False, **named)
    return file.getvalue()


def unpack_weights(data: bytes, policy: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns the policy's weights and their version."""
    with np.load(io.BytesIO(data)) as arrays:
        own = [name for name in arrays if name.startswith(f"{policy}/")]
        return {name.removeprefix(f"{policy}/"): arrays[name] for name in own}, arrays[policy]
