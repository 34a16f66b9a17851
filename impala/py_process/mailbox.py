"""Shared memory that holds one list of arrays at a time.

Parent and child take turns, so the arguments and the result share it. It starts with a header that
describes the arrays. Views are cached by header, so a repeated call costs only its copies.
"""

import json
import math
import mmap
import os
import struct
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

_HEADER_SIZE = struct.Struct("I")
_ALIGNMENT = 64
_CACHED_LAYOUTS = 64
# NumPy's fixed-width strings drop trailing zero bytes; a last byte of our own protects them.
_STRING_END = b"\x01"


class Mailbox:
    def __init__(self, descriptor: int | None = None) -> None:
        """Creates a mailbox, or opens the other side's."""
        if descriptor is None:
            # Unlike a file in /dev/shm, this has no name to leave behind and no mount to fill.
            descriptor = os.memfd_create("impala-mailbox")
            os.ftruncate(descriptor, mmap.PAGESIZE)
        self.file = os.fdopen(descriptor, "r+b", buffering=0)
        weakref.finalize(self, self.file.close).atexit = False
        self._memory = mmap.mmap(descriptor, 0)
        self._headers: dict[tuple, bytes] = {}
        self._views: dict[bytes, list[np.ndarray]] = {}
        # With hundreds of processes every call starts with cold caches, and each line of Python
        # costs microseconds. So a message like the last one skips even the look-ups above.
        self._written_layout: list | None = None
        self._written: tuple[bytes, list[np.ndarray]]
        self._last_read: tuple[bytes, list[np.ndarray], bool] = (b"no header", [], False)

    def write(self, arrays: Sequence[Any]) -> None:
        """Stores NumPy arrays or scalars. Strings come as arrays of objects."""
        layout: list[Any] = []
        for array in arrays:
            layout += array.dtype, array.shape
        if layout != self._written_layout:
            arrays = [
                _pack_strings(array) if array.dtype.kind == "O" else array for array in arrays
            ]
            stored = tuple([(array.dtype, array.shape) for array in arrays])
            header = self._headers.get(stored) or self._new_header(stored)
            self._written = header, self._views.get(header) or self._new_views(header)
            self._written_layout = None if _has_strings(arrays) else layout
        header, views = self._written
        self._memory[: len(header)] = header
        for index, view in enumerate(views):
            view[...] = arrays[index]

    def read(self) -> list[np.ndarray]:
        """Returns views that hold until the next write. Strings come as arrays of `bytes`."""
        header, views, has_strings = self._last_read
        if self._memory[: len(header)] != header:
            size = _HEADER_SIZE.unpack_from(self._memory)[0]
            self._reserve(size)  # The other side may have grown the memory.
            header = self._memory[:size]
            views = self._views.get(header) or self._new_views(header)
            has_strings = _has_strings(views)
            self._last_read = header, views, has_strings
        if has_strings:
            return [_unpack_strings(view) if view.dtype.kind == "S" else view for view in views]
        return views

    def _new_header(self, layout: tuple) -> bytes:
        if len(self._headers) >= _CACHED_LAYOUTS:
            self._headers.clear()
        text = json.dumps([(dtype.str, shape) for dtype, shape in layout]).encode()
        header = self._headers[layout] = _HEADER_SIZE.pack(_HEADER_SIZE.size + len(text)) + text
        return header

    def _new_views(self, header: bytes) -> list[np.ndarray]:
        places, end = [], len(header)
        for dtype, shape in json.loads(header[_HEADER_SIZE.size :]):
            start = end + -end % _ALIGNMENT
            places.append((shape, dtype, start))
            end = start + np.dtype(dtype).itemsize * math.prod(shape)
        self._reserve(end)
        if len(self._views) >= _CACHED_LAYOUTS:
            self._views.clear()
        views = self._views[header] = [
            np.ndarray(shape, dtype, self._memory, start) for shape, dtype, start in places
        ]
        return views

    def _reserve(self, size: int) -> None:
        if size > len(self._memory):
            if size > self._memory.size():
                self.file.truncate(2 * size)
            self._views.clear()
            self._memory = mmap.mmap(self.file.fileno(), 0)


def _has_strings(packed: Sequence[Any]) -> bool:
    return any(array.dtype.kind == "S" for array in packed)


def _pack_strings(strings: np.ndarray) -> np.ndarray:
    items = [
        (item.encode() if isinstance(item, str) else item) + _STRING_END for item in strings.flat
    ]
    # Widths are powers of two, so that changing text reuses a few layouts.
    width = 1 << max(map(len, items), default=1).bit_length()
    return np.array(items, f"S{width}").reshape(strings.shape)


def _unpack_strings(packed: np.ndarray) -> np.ndarray:
    return np.array([item[:-1] for item in packed.flat], object).reshape(packed.shape)
