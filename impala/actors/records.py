"""Reads and writes the records of `impala.packing` inside a graph."""

import tensorflow as tf

from impala.graphs import from_bytes
from impala.packing import Packed, Packing, Slot
from impala.trajectory import Nest


def unpack(packing: Packing, packed: Packed) -> Nest:
    """Returns the nest of [B, ...] tensors. Fields that nothing reads cost nothing."""
    fields = [_read(packed.record, slot) for slot in packing.slots.values()]
    return packing.assemble(fields, packed.apart)


def pack(packing: Packing, nest: Nest) -> list[tf.Tensor]:
    """Returns [B, size] pieces that join into a record. The nest has no bool and nothing apart."""
    leaves = tf.nest.flatten(nest)
    pieces = [
        tf.reshape(tf.bitcast(leaves[index], tf.uint8), [-1, slot.stop - slot.start])
        for index, slot in packing.slots.items()
    ]
    return [*pieces, tf.zeros([tf.shape(pieces[0])[0], packing.size - packing.used], tf.uint8)]


def _read(record: tf.Tensor, slot: Slot) -> tf.Tensor:
    shape = record.shape[0] or tf.shape(record)[0], *slot.shape
    return from_bytes(record[:, slot.start : slot.stop], shape, tf.as_dtype(slot.dtype))
