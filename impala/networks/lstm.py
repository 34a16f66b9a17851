"""An LSTM that multiplies all its inputs at once, so that only the recurrence runs in a loop."""

from typing import NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf

from impala.networks.weights import WeightStore


class LstmState(NamedTuple):
    hidden: tf.Tensor  # [B, size] float32
    cell: tf.Tensor  # [B, size] float32


class Lstm(snt.Module):
    """Gates are ordered input, forget, candidate, output. The recurrence is always float32."""

    def __init__(
        self, store: WeightStore, name: str, inputs: int, size: int, dtype: tf.DType
    ) -> None:
        super().__init__()
        self.size = size
        # A gain of 2 over four gates is 1 for each. The forget gate starts open.
        self._w_input = store.add(f"{name}/w_input", store.orthogonal((inputs, 4 * size), 2), dtype)
        self._w_hidden = store.add(
            f"{name}/w_hidden", store.orthogonal((size, 4 * size), 1), tf.float32
        )
        self._b = store.add(f"{name}/b", np.repeat([0, 1, 0, 0], size), tf.float32)

    def initial_state(self, batch_size: int | tf.Tensor) -> LstmState:
        return LstmState(tf.zeros([batch_size, self.size]), tf.zeros([batch_size, self.size]))

    def step(self, inputs: tf.Tensor, state: LstmState) -> LstmState:
        """Reads [B, inputs]. The output is the new state's `hidden`."""
        return _advance(self._project(inputs), state, self._w_hidden.read())

    def unroll(self, inputs: tf.Tensor, keep: tf.Tensor, state: LstmState) -> tf.Tensor:
        """Returns the outputs, [T * B, size].

        Args:
            inputs: [T * B, inputs], time-major.
            keep: [T, B, 1] float32; 0 where the state is zeroed before a step is read, else 1.
            state: The state before step 0.
        """
        w_hidden = self._w_hidden.read()
        projected = tf.reshape(self._project(inputs), [keep.shape[0], -1, 4 * self.size])

        def advance(state: LstmState, step: tuple[tf.Tensor, tf.Tensor]) -> LstmState:
            gates, kept = step
            return _advance(gates, LstmState(state.hidden * kept, state.cell * kept), w_hidden)

        states = tf.scan(advance, (projected, keep), LstmState(*state))
        return tf.reshape(states.hidden, [-1, self.size])

    def _project(self, inputs: tf.Tensor) -> tf.Tensor:
        projected = tf.cast(tf.matmul(inputs, self._w_input.read()), tf.float32)
        return tf.nn.bias_add(projected, self._b.read())


def _advance(projected: tf.Tensor, state: LstmState, w_hidden: tf.Tensor) -> LstmState:
    write, forget, candidate, output = tf.split(projected + tf.matmul(state.hidden, w_hidden), 4, 1)
    cell = tf.sigmoid(forget) * state.cell + tf.sigmoid(write) * tf.tanh(candidate)
    return LstmState(tf.sigmoid(output) * tf.tanh(cell), cell)
