"""Stores large observations so that equal frames take memory once. No TensorFlow."""

import collections
import math

import numpy as np

SMALLEST_SHARED_BYTES = 1024  # Below this, looking a frame up costs more than a second copy.


class FrameStore:
    """Numbers frames by their content, and forgets each when its last use is released.

    Going by content finds the overlap of frame stacks whoever stacked them, in whatever order
    environments report.
    """

    def __init__(self) -> None:
        self.frames: dict[int, bytes] = {}
        self._numbers: dict[bytes, int] = {}
        self._uses: collections.Counter[int] = collections.Counter()
        self._issued = 0

    def hold(self, frame: bytes) -> int:
        number = self._numbers.setdefault(frame, self._issued)
        if number == self._issued:
            self.frames[number] = frame
            self._issued += 1
        self._uses[number] += 1
        return number

    def release(self, number: int) -> None:
        self._uses[number] -= 1
        if not self._uses[number]:
            del self._uses[number], self._numbers[self.frames.pop(number)]


class FrameColumn:
    """Behaves like a [capacity, *shape] array, but keeps its frames in a `FrameStore`."""

    def __init__(
        self, store: FrameStore, capacity: int, shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        self._store, self._shape, self._dtype = store, shape, dtype
        self._axis = stack_axis(shape, dtype)
        planes = 1 if self._axis is None else shape[self._axis]
        self.numbers = np.full((capacity, planes), -1, np.int64)
        self._is_interleaved = self._axis == 2 and dtype == np.uint8 and planes in (3, 4)

    def __setitem__(self, places: np.ndarray, values: np.ndarray) -> None:
        values = values.astype(self._dtype, copy=False)
        stacks = values[:, None] if self._axis is None else np.moveaxis(values, 1 + self._axis, 1)
        old = self.numbers[places]
        self.numbers[places] = [[self._store.hold(f.tobytes()) for f in stack] for stack in stacks]
        for number in old[old >= 0].tolist():
            self._store.release(number)

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        if self._is_interleaved:
            return self._merged(self.numbers[places].tolist())
        frame = [size for axis, size in enumerate(self._shape) if axis != self._axis]
        planes = [
            np.frombuffer(b"".join(map(self._store.frames.__getitem__, numbers)), self._dtype)
            for numbers in self.numbers[places].T.tolist()
        ]
        planes = [plane.reshape(-1, *frame) for plane in planes]
        return planes[0] if self._axis is None else np.stack(planes, 1 + self._axis)

    def _merged(self, stacks: list[list[int]]) -> np.ndarray:
        """NumPy would interleave the planes a byte at a time, which takes several times as long."""
        import cv2  # Slow to import, and most replays hold no images.

        images, frames = np.empty((len(stacks), *self._shape), np.uint8), self._store.frames
        for image, numbers in zip(images, stacks, strict=True):
            cv2.merge([np.ndarray(self._shape[:2], np.uint8, frames[n]) for n in numbers], image)
        return images


def stack_axis(shape: tuple[int, ...], dtype: np.dtype) -> int | None:
    """Returns the axis along which frames may be stacked, if they are large enough to share."""
    if len(shape) < 3:
        return None
    axis = 2 if len(shape) == 3 and shape[2] <= shape[0] else 0
    is_large = math.prod(shape) // shape[axis] * dtype.itemsize >= SMALLEST_SHARED_BYTES
    return axis if is_large else None


def overlap_axis(shape: tuple[int, ...], dtype: np.dtype) -> int | None:
    """Returns `stack_axis`, unless its planes are an image's three colours: no steps share them."""
    axis = stack_axis(shape, dtype)
    return None if axis is None or (len(shape) == 3 and shape[axis] == 3) else axis
