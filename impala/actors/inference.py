"""Inference over the rows of some workers, with a recurrent state for each row.

`decide` returns, for [B] rows, the live network's state from before the step, the draws and their
log-probabilities. With no seed, every draw is the likeliest.
"""

import functools
from collections.abc import Callable, Sequence

import gymnasium
import numpy as np
import tensorflow as tf

from impala.networks.actions import draw_specs
from impala.networks.graphs import from_bytes
from impala.networks.policy_network import PolicyNetwork
from impala.py_process import ArraySpec
from impala.specs.packing import Packed, Packing, Slot
from impala.specs.trajectory import Decision, Nest
from impala.workers.step_buffer import LIVE, RowLayout, RowOutputs

Decided = tuple[Nest, Nest, tf.Tensor]


class DenseInference:
    """One network acts for every row."""

    def __init__(self, network: PolicyNetwork, workers: int, rows: int, use_xla: bool) -> None:
        self._workers, self._rows = workers, rows
        # The last place belongs to no worker; padding reads and writes it.
        self._states = tf.nest.map_structure(
            lambda part: tf.Variable(tf.reshape(part, [workers + 1, rows, *part.shape[1:]])),
            network.initial_state((workers + 1) * rows),
        )
        self._infer = tf.function(network.act, jit_compile=True) if use_xla else network.act

    def decide(self, outputs: RowOutputs, workers: tf.Tensor, seed: tf.Tensor | None) -> Decided:
        size = outputs.status.shape[0] or tf.shape(outputs.status)[0]
        places = workers[: size // self._rows] % (self._workers + 1)
        state = tf.nest.map_structure(
            lambda stored: tf.reshape(tf.gather(stored, places), [size, *stored.shape[2:]]),
            self._states,
        )
        draw, log_probability, next_state = self._infer(outputs.step, state, seed)
        for stored, part in zip(*map(tf.nest.flatten, (self._states, next_state)), strict=True):
            stored.scatter_update(
                tf.IndexedSlices(tf.reshape(part, [-1, *stored.shape[1:]]), places)
            )
        return state, draw, log_probability


class SparseInference:
    """Each network acts for the rows that name it. Their number varies, so XLA is no use."""

    def __init__(self, networks: Sequence[PolicyNetwork], workers: int, layout: RowLayout) -> None:
        self._networks, self._rows, self._names_rows = (
            networks,
            layout.rows,
            bool(layout.total_rows),
        )
        count = layout.total_rows or workers * layout.rows
        self._states = [
            tf.nest.map_structure(tf.Variable, network.initial_state(count)) for network in networks
        ]

    def decide(self, outputs: RowOutputs, workers: tf.Tensor, seed: tf.Tensor | None) -> Decided:
        size = tf.shape(outputs.status)[0]
        # Padding asks for nobody, so it may borrow the first worker's ids.
        ids = tf.maximum(workers, 0)[:, None] * self._rows + tf.range(self._rows)
        ids = outputs.row if self._names_rows else tf.reshape(ids, [-1])[:size]
        state = _take(self._states[0], ids)
        decided = tf.nest.map_structure(
            lambda spec: tf.zeros([size, *spec.shape], spec.dtype),
            (draw_specs(self._networks[0].actions.space), tf.TensorSpec([], tf.float32)),
        )
        with tf.control_dependencies(tf.nest.flatten(state) if tf.inside_function() else []):
            for index in range(len(self._networks)):
                asking = tf.where(tf.cast(outputs.player, tf.int32) == LIVE + index)
                own_seed = None if seed is None else seed + tf.constant([index, 0])
                fill_in = functools.partial(self._fill_in, index, outputs, ids, asking, own_seed)
                decided = _change_if(tf.size(asking) > 0, fill_in, decided)
        return state, *decided

    def _fill_in(
        self,
        index: int,
        outputs: RowOutputs,
        ids: tf.Tensor,
        asking: tf.Tensor,
        seed: tf.Tensor | None,
        decided: Nest,
    ) -> Nest:
        states, (step, ids) = self._states[index], _take((outputs.step, ids), asking[:, 0])
        draw, log_probability, next_state = self._networks[index].act(
            step, _take(states, ids), seed
        )
        for stored, part in zip(*map(tf.nest.flatten, (states, next_state)), strict=True):
            stored.scatter_update(tf.IndexedSlices(part, ids))
        return tf.nest.map_structure(
            lambda whole, part: tf.tensor_scatter_nd_update(whole, asking, part),
            decided,
            (draw, log_probability),
        )


def _change_if(condition: tf.Tensor, change: Callable[[Nest], Nest], nest: Nest) -> Nest:
    """A loop of one turn or none. `tf.cond` would block its thread until another ran the branch,
    and two actors could then wait for each other for ever.
    """
    return tf.while_loop(
        lambda is_due, _: is_due,
        lambda _, nest: (tf.constant(False), change(nest)),
        (condition, nest),
    )[1]


def _take(nest: Nest, rows: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda part: tf.gather(part, rows), nest)


def decision_specs(action_space: gymnasium.Space) -> Decision:
    """Returns the shapes and dtypes of one row's decision."""
    draw = tf.nest.map_structure(
        lambda spec: ArraySpec(spec.shape, spec.dtype.as_numpy_dtype), draw_specs(action_space)
    )
    return Decision(draw, *(ArraySpec([], dtype) for dtype in (np.float32, np.int32, np.int64)))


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
