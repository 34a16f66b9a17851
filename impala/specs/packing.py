"""Packs a step's many small arrays into one record of bytes for each environment.

Between a worker and a batch, every array costs tens of microseconds whatever its size, which is
more than a quick simulator's step. So numbers travel together, and only text separately.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from impala.specs.trajectory import Array, Nest

_ALIGNMENT = 8


class Packed(NamedTuple):
    """A nest of arrays after packing: the records of bytes, and the arrays left out of them."""

    record: Array  # [..., size] uint8
    apart: tuple[Array, ...]


class Field(NamedTuple):
    """Where one small array lies in a record."""

    start: int
    stop: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Packing:
    """The layout for a nest whose leaves each have the `shape` and NumPy `dtype` of one row.

    Attributes:
        fields: By index into the flattened nest, in the order in which they lie in a record.
        apart: The indices of the other leaves.
    """

    def __init__(self, specs: Nest) -> None:
        self.specs = specs
        self._leaves = leaves = tree.flatten(specs)
        self.fields: dict[int, Field] = {}
        self.used = 0
        # Widest first, so that each is aligned.
        for index, leaf in sorted(enumerate(leaves), key=lambda item: -item[1].dtype.itemsize):
            size = leaf.dtype.itemsize * math.prod(leaf.shape)
            if leaf.dtype.kind != "O":
                self.fields[index] = Field(self.used, self.used + size, leaf.shape, leaf.dtype)
                self.used += size
        self.size = self.used + -self.used % _ALIGNMENT
        self.apart = [index for index in range(len(leaves)) if index not in self.fields]

    def allocate(self, rows: int) -> Packed:
        apart = (self._leaves[index] for index in self.apart)
        return Packed(
            np.zeros((rows, self.size), np.uint8),
            tuple(
                np.full((rows, *leaf.shape), "" if leaf.dtype.kind == "O" else 0, leaf.dtype)
                for leaf in apart
            ),
        )

    def views(self, packed: Packed) -> Nest:
        """Returns the nest of NumPy arrays, which share their memory with `packed`."""
        record, leading = packed.record, packed.record.shape[:-1]
        fields = [
            record[..., field.start : field.stop].view(field.dtype).reshape(*leading, *field.shape)
            for field in self.fields.values()
        ]
        return self.assemble(fields, packed.apart)

    def assemble(self, fields: Sequence[Any], apart: Sequence[Any]) -> Nest:
        """Returns the nest, from a value for each field and for each leaf that is apart."""
        leaves = dict(zip([*self.fields, *self.apart], [*fields, *apart], strict=True))
        return tree.unflatten_as(self.specs, [leaves[index] for index in sorted(leaves)])

    def columns(self) -> Nest:
        """Returns the nest with, for each leaf, where in a record it starts."""
        starts = [field.start for field in self.fields.values()]
        return self.assemble(starts, [None] * len(self.apart))

    def pick_apart(self, nest: Nest) -> tuple[Array, ...]:
        leaves = tree.flatten(nest)
        return tuple(leaves[index] for index in self.apart)
