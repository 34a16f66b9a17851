"""The graph side of acting: reads a round's steps, and runs the networks on them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from impala.actors.noise import correlated_draw, faded, initial_noise
from impala.networks.actions import draw_specs
from impala.networks.graphs import from_bytes
from impala.networks.policy_network import PolicyNetwork
from impala.py_process import ArraySpec
from impala.specs.packing import Field, Packed, Packing
from impala.specs.spaces import Part, map_parts
from impala.specs.trajectory import Decision, Nest, Step
from impala.workers.observation_store import ObservationStore
from impala.workers.step_buffer import LIVE, RowLayout, RowOutputs


class ObservationReader:
    """Puts the observations of a store in place of their slots, for steps of any leading shape."""

    def __init__(self, store: ObservationStore, space: gymnasium.Space) -> None:
        self._space, self._tensors = space, {}
        for (part, _), array in zip(store.parts, store.memory.arrays, strict=True):
            # The tensor is the shared memory itself, so it has whatever workers write later.
            rows = array.reshape(len(array), -1).view(np.uint8)
            self._tensors[part.path] = tf.experimental.dlpack.from_dlpack(rows.__dlpack__())

    def __call__(self, steps: Step) -> Step:
        if not self._tensors:
            return steps
        read = functools.partial(self._read, steps.observation)
        return steps._replace(observation=map_parts(read, self._space))

    def _read(self, observation: Nest, part: Part) -> tf.Tensor:
        slots = part.pick(observation)
        if part.path not in self._tensors:
            return slots
        shape = [-1 if size is None else size for size in (*slots.shape[:-1], *part.space.shape)]
        with tf.device("/CPU:0"):
            frames = [
                tf.gather(self._tensors[part.path], own) for own in tf.unstack(slots, axis=-1)
            ]
        if len(frames) == 1:
            return from_bytes(frames[0], shape, tf.as_dtype(part.space.dtype))
        return tf.reshape(_stack_four(*frames), shape)


@tf.function(jit_compile=True, autograph=False)
def _stack_four(*frames: tf.Tensor) -> tf.Tensor:
    """Makes a pixel's four bytes one word, in one pass. `tf.stack` copies them one at a time."""
    words = [tf.cast(frame, tf.uint32) * (1 << 8 * age) for age, frame in enumerate(frames)]
    return tf.bitcast(functools.reduce(tf.add, words), tf.uint8)


class Inference:
    """Runs a policy's networks, and keeps each row's recurrent state on the first one's device.

    Args:
        networks: By device, copies built `for_acting`: the one in training, then any opponents.
        num_rows: In all workers together.
        state_slots: How many states it can keep for unrolls to start from.
        noise_correlation: That of the network in training, before its first update.

    Attributes:
        correlates: While it is false, noise is independent, as in a test.
    """

    def __init__(
        self,
        networks: Mapping[str, Sequence[PolicyNetwork]],
        layout: RowLayout,
        num_rows: int,
        state_slots: int,
        read: ObservationReader,
        use_xla: bool,
        noise_correlation: float,
    ) -> None:
        self._networks, self._devices = networks, list(networks)
        self._layout, self._read, self._use_xla = layout, read, use_xla
        self._correlation, players = noise_correlation, networks[self._devices[0]]
        self.correlates = tf.Variable(True, trainable=False)
        with tf.device(self._devices[0]):
            self._states = [_variables(network.initial_state(num_rows)) for network in players]
            self._kept = _variables(players[0].initial_state(state_slots)) if state_slots else ()
            noise = initial_noise(layout.spaces.action, num_rows) if noise_correlation else []
            self._noise = _variables(noise)

    def decide(
        self, outputs: RowOutputs, seed: tf.Tensor | None, thread: int, updates: tf.Tensor
    ) -> tuple[Nest, tf.Tensor]:
        """Returns [B] draws and their log-probabilities. With no seed, they are the likeliest."""
        device = self._devices[thread % len(self._devices)]
        correlation = None
        if self._noise:
            correlation = faded(tf.where(self.correlates, self._correlation, 0.0), updates)
        if not self._layout.is_sparse:
            return self._act(device, 0, correlation, outputs, seed)
        size = tf.shape(outputs.status)[0]
        decided = tf.nest.map_structure(
            lambda spec: tf.zeros([size, *spec.shape], spec.dtype),
            (draw_specs(self._layout.spaces.action), tf.TensorSpec([], tf.float32)),
        )
        for index in range(len(self._states)):
            asking = tf.where(tf.cast(outputs.player, tf.int32) == LIVE + index)
            own_seed = None if seed is None else seed + tf.constant([index, 0])
            act = functools.partial(self._act, device, index, None if index else correlation)
            fill_in = functools.partial(_fill_in, act, outputs, asking, own_seed)
            decided = _change_if(tf.size(asking) > 0, fill_in, decided)
        return decided

    def variables(self) -> list[tf.Variable]:
        return tf.nest.flatten((self._states, self._kept, self._noise))

    def kept_states(self, slots: np.ndarray) -> Nest:
        with tf.device(self._devices[0]):
            return _take(self._kept, slots)

    def _act(
        self,
        device: str,
        index: int,
        correlation: tf.Tensor | None,
        outputs: RowOutputs,
        seed: tf.Tensor | None,
    ) -> tuple[Nest, tf.Tensor]:
        act: Any = functools.partial(_draw, self._networks[device][index])
        memory = self._states[index], [] if correlation is None else self._noise
        step, rows, size = outputs.step, outputs.row, None
        if self._use_xla:
            act = tf.function(act, jit_compile=True, autograph=False)
            if rows.shape[0] is None:
                size = tf.shape(rows)[0]
                step, rows = _take((step, rows), _padded_range(size))
        with tf.device(self._devices[0]):
            state, noise = _take(memory, rows)
        with tf.device(device):
            results = act(self._read(step), state, seed, noise, correlation)
            if size is not None:
                state, results = tf.nest.map_structure(lambda part: part[:size], (state, results))
        *decided, remembered = results
        with tf.device(self._devices[0]):
            writes = _scatter(memory, outputs.row, remembered)
            if self._kept and index == 0:
                writes += _scatter(self._kept, outputs.state_slot, state)
        # Once the actions are sent, another thread may read these rows' states.
        with tf.control_dependencies(writes):
            return tf.nest.map_structure(tf.identity if writes else lambda x: x, tuple(decided))


def _draw(
    network: PolicyNetwork,
    step: Step,
    state: Nest,
    seed: tf.Tensor | None,
    noise: list[tf.Tensor],
    correlation: tf.Tensor | None,
) -> tuple[Nest, tf.Tensor, Nest]:
    """Returns [B] draws, their log-probabilities, and the next state and noise."""
    if correlation is None:
        draw, log_probability, state = network.act(step, state, seed)
    else:
        policy, state = network.policy(step, state)
        draw, noise = correlated_draw(policy, seed, noise, tf.where(step.first, 0.0, correlation))
        log_probability = policy.log_probability(draw)
    return draw, log_probability, (state, noise)


def _fill_in(
    act: Callable[..., Nest],
    outputs: RowOutputs,
    asking: tf.Tensor,
    seed: tf.Tensor | None,
    decided: Nest,
) -> Nest:
    own = act(_take(outputs, asking[:, 0]), seed)
    return tf.nest.map_structure(
        lambda whole, part: tf.tensor_scatter_nd_update(whole, asking, part), decided, own
    )


def _padded_range(size: tf.Tensor) -> tf.Tensor:
    """Returns 0 to `size` - 1, padded with the last to a power of two: XLA compiles each shape."""
    powers = tf.constant(2 ** np.arange(21), tf.int32)
    return tf.minimum(tf.range(powers[tf.searchsorted(powers, [size])[0]]), size - 1)


def _variables(nest: Nest) -> Nest:
    return tf.nest.map_structure(tf.Variable, nest)


def _scatter(variables: Nest, indices: tf.Tensor, values: Nest) -> list[tf.Operation]:
    return [
        tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=indices, updates=part)
        for variable, part in zip(*map(tf.nest.flatten, (variables, values)), strict=True)
    ]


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
    fields = [_read(packed.record, field) for field in packing.fields.values()]
    return packing.assemble(fields, packed.apart)


def pack(packing: Packing, nest: Nest) -> tf.Tensor:
    """Returns [B, size] bytes. The nest has no bool and nothing apart."""
    leaves = tf.nest.flatten(nest)
    pieces = [
        tf.reshape(tf.bitcast(leaves[index], tf.uint8), [-1, field.stop - field.start])
        for index, field in packing.fields.items()
    ]
    padding = tf.zeros([tf.shape(pieces[0])[0], packing.size - packing.used], tf.uint8)
    return tf.concat([*pieces, padding], 1)


def _read(record: tf.Tensor, field: Field) -> tf.Tensor:
    shape = record.shape[0] or tf.shape(record)[0], *field.shape
    return from_bytes(record[:, field.start : field.stop], shape, tf.as_dtype(field.dtype))
