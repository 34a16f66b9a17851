"""Shared memory for large observations: a worker writes each once, and all else holds its slot.

With every step, the trainer gives each row a free slot to write to. Steps, unrolls and batches then
hold that number in place of the image, and the network reads the image where it lies. Nothing
frees a slot. When few are left, `FreeSlots` looks which are still held, and reuses the others.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from impala.errors import RunError
from impala.py_process import ArraySpec
from impala.py_process.exchange import SharedArrays
from impala.specs.spaces import Part

Holder = Callable[[], Iterable[np.ndarray]]  # Returns arrays of the slots that it needs.


class StoredPart(NamedTuple):
    """A part of the observations that lives in the store.

    Attributes:
        frames: Above 1, its last axis is a stack of so many frames, each in a slot of its own.
    """

    part: Part
    frames: int

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.part.space.shape[:-1] if self.frames > 1 else self.part.space.shape


class ObservationStore:
    """Has a [capacity, *frame_shape] array for each of `parts`. One slot number serves them all."""

    def __init__(self, parts: Sequence[StoredPart], capacity: int) -> None:
        self.parts, self.capacity = parts, capacity
        self.memory = SharedArrays(
            [ArraySpec((capacity, *one.frame_shape), one.part.space.dtype) for one in parts]
        )

    def slots_in(self, observation: Any) -> list[np.ndarray]:
        """Returns the arrays of slots in an observation, as steps hold it."""
        return [stored.part.pick(observation) for stored in self.parts]


class StoredRows:
    """A worker's view of one stored part. It reads and writes like a [rows, ...] array.

    Args:
        frames: The part's array in the store.
        slots: [rows, frames in a stack], where each row's observation is.
        free: [rows], where each row's next goes.
    """

    def __init__(self, frames: np.ndarray, slots: np.ndarray, free: np.ndarray) -> None:
        self._frames, self.slots, self._free = frames, slots, free
        self._is_a_stack = slots.shape[1] > 1
        self.shape = (len(slots), *frames.shape[1:], *slots.shape[1:] * self._is_a_stack)
        self.dtype = frames.dtype

    def __len__(self) -> int:
        return len(self.slots)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self[:]

    def __getitem__(self, rows: int | slice) -> np.ndarray:
        if self._is_a_stack:
            return np.moveaxis(self._frames[self.slots[rows]], -self._frames.ndim, -1)
        return self._frames[self.slots[rows, 0]]

    def __setitem__(self, rows: int | slice, values: Any) -> None:
        """Of a stack, only the newest frame is written. The others are the row's earlier ones."""
        slot = self._free[rows]
        if self._is_a_stack:
            values = values[..., -1]
            self.slots[rows, :-1] = self.slots[rows, 1:]
        self._frames[slot] = values
        self.slots[rows, -1] = slot


class FreeSlots:
    """Hands out the numbers from `reserved` to `capacity` that none of `holders` holds.

    It prefers low ones, so that a store touches little more memory than it needs.
    """

    def __init__(self, reserved: int, capacity: int) -> None:
        self.holders: list[Holder] = []
        self._reserved = self._end = reserved
        self._capacity = capacity
        self._free = np.zeros(0, np.int32)

    def take(self, count: int) -> np.ndarray:
        """The caller must put them where a holder finds them, before it takes any more."""
        if len(self._free) < count:
            self._collect(count)
        taken, self._free = self._free[:count], self._free[count:]
        return taken

    def held(self) -> np.ndarray:
        return np.flatnonzero(~self._search()[0])

    def _search(self) -> tuple[np.ndarray, int]:
        """Returns whether each slot is free, and how many numbers it has read."""
        is_free, searched = np.ones(self._capacity, bool), 0
        is_free[: self._reserved] = False
        for holder in self.holders:
            for slots in holder():
                is_free[slots] = False
                searched += slots.size
        return is_free, searched

    def _collect(self, count: int) -> None:
        is_free, searched = self._search()
        used_before = np.count_nonzero(is_free[: self._end])
        # Enough that a search costs little for each slot that it finds.
        wanted = max(4 * count, (self._end - used_before) // 2, searched // 16, used_before)
        self._free = is_free.nonzero()[0][:wanted].astype(np.int32)
        if len(self._free) < count:
            raise RunError("Too many batches are held at once: no slot is free for a new step.")
        self._end = max(self._end, int(self._free[-1]) + 1)


def capacity_for(rows: int, unroll_length: int, batch_size: int, frames: int = 4) -> int:
    """Returns ample slots for every row's unroll, and for the batches on their way to an update."""
    return 2 * (2 * rows + 16 * batch_size) * (unroll_length + 1 + frames)
