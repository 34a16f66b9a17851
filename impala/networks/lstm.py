"""An LSTM that multiplies all its inputs at once, so that only the recurrence runs in a loop."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf

from impala.networks.layers import WeightStore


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
        return _advance(self._project(inputs), state, self._w_hidden.read())[0]

    def unroll(self, inputs: tf.Tensor, keep: tf.Tensor, state: LstmState) -> tf.Tensor:
        """Returns the outputs, [T * B, size].

        Args:
            inputs: [T * B, inputs], time-major.
            keep: [T, B, 1] float32; 0 where the state is zeroed before a step is read, else 1.
            state: The state before step 0. It gets no gradient.
        """
        projected = tf.reshape(self._project(inputs), [keep.shape[0], -1, 4 * self.size])
        outputs = _recur(projected, self._w_hidden.read(), keep, *state)
        return tf.reshape(outputs, [-1, self.size])

    def _project(self, inputs: tf.Tensor) -> tf.Tensor:
        projected = tf.cast(tf.matmul(inputs, self._w_input.read()), tf.float32)
        return tf.nn.bias_add(projected, self._b.read())


class _Gates(NamedTuple):
    write: tf.Tensor
    forget: tf.Tensor
    candidate: tf.Tensor
    output: tf.Tensor


def _advance(
    projected: tf.Tensor, state: LstmState, w_hidden: tf.Tensor
) -> tuple[LstmState, _Gates]:
    write, forget, candidate, output = tf.split(projected + tf.matmul(state.hidden, w_hidden), 4, 1)
    gates = _Gates(tf.sigmoid(write), tf.sigmoid(forget), tf.tanh(candidate), tf.sigmoid(output))
    cell = gates.forget * state.cell + gates.write * gates.candidate
    return LstmState(gates.output * tf.tanh(cell), cell), gates


@tf.custom_gradient
def _recur(
    projected: tf.Tensor, w_hidden: tf.Tensor, keep: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor | None, ...]]]:
    """Runs the recurrence over [T, B, 4 * size] and returns its outputs, [T, B, size].

    Automatic differentiation would build and add a whole gradient of `w_hidden` at every step.
    Here the backward loop carries only the state's gradient, and one product follows it.
    """

    def forward(
        last: tuple[LstmState, _Gates], step: tuple[tf.Tensor, tf.Tensor]
    ) -> tuple[LstmState, _Gates]:
        (state, _), (inputs, kept) = last, step
        return _advance(inputs, LstmState(state.hidden * kept, state.cell * kept), w_hidden)

    start = (LstmState(hidden, cell), _Gates(cell, cell, cell, cell))  # Gates give only a shape.
    states, (write, forget, candidate, output) = tf.scan(forward, (projected, keep), start)

    def gradient(d_outputs: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        hidden_before = keep * tf.concat([hidden[None], states.hidden[:-1]], 0)
        cell_before = keep * tf.concat([cell[None], states.cell[:-1]], 0)
        squashed = tf.tanh(states.cell)
        w_transposed = tf.transpose(w_hidden)
        # Derivatives by each gate's input: of the cell for three, of the output for the last.
        slopes = [
            candidate * write * (1 - write),
            cell_before * forget * (1 - forget),
            write * (1 - tf.square(candidate)),
            squashed * output * (1 - output),
        ]

        def backward(
            later: tuple[LstmState, tf.Tensor], step: tuple[tf.Tensor, ...]
        ) -> tuple[LstmState, tf.Tensor]:
            (d_state, _), (d_output, slope, output_by_cell, cell_by_cell, kept) = later, step
            d_hidden = d_state.hidden + d_output
            d_cell = d_state.cell + d_hidden * output_by_cell
            d_gates = slope * tf.concat([d_cell, d_cell, d_cell, d_hidden], 1)
            d_hidden = tf.matmul(d_gates, w_transposed)
            return LstmState(d_hidden * kept, d_cell * cell_by_cell), d_gates

        output_by_cell = output * (1 - tf.square(squashed))
        steps = (d_outputs, tf.concat(slopes, 2), output_by_cell, forget * keep, keep)
        end = (LstmState(tf.zeros_like(hidden), tf.zeros_like(cell)), tf.zeros_like(projected[0]))
        _, d_projected = tf.scan(backward, steps, end, reverse=True)
        size = w_hidden.shape[0]
        d_w_hidden = tf.matmul(
            tf.reshape(hidden_before, [-1, size]),
            tf.reshape(d_projected, [-1, 4 * size]),
            transpose_a=True,
        )
        return d_projected, d_w_hidden, None, None, None

    return states.hidden, gradient
