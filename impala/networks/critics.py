"""Critics that value an observation together with a continuous action."""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from impala.networks.layers import WeightStore


class TwinCritics:
    """Two MLPs of these `sizes`, the first of which is that of the input. Each has one output."""

    def __init__(self, sizes: Sequence[int], activation: str, seed: int) -> None:
        self._activation, self._depth = getattr(tf.nn, activation), len(sizes)
        store = WeightStore(seed + 1)  # Or they would start as copies of the policy's layers.
        for twin in range(2):
            for layer, shape in enumerate(itertools.pairwise((*sizes, 1))):
                name = f"critic_{twin}/linear_{layer}"
                store.add(f"{name}/w", store.orthogonal(shape, 1.0), tf.float32)
                store.add(f"{name}/b", np.zeros(shape[1]), tf.float32)
        self.weights = store.variables()

    def __call__(self, inputs: tf.Tensor, actions: tf.Tensor, frozen: bool = False) -> tf.Tensor:
        """Returns [2, B] values. If `frozen`, gradients reach only the inputs and the actions."""

        def read(name: str) -> tf.Tensor:
            value = self.weights[name].value()
            return tf.stop_gradient(value) if frozen else value

        joined, values = tf.concat([tf.cast(inputs, tf.float32), actions], 1), []
        for twin in range(2):
            hidden = joined
            for layer in range(self._depth):
                name = f"critic_{twin}/linear_{layer}"
                hidden = self._activation(hidden) if layer else hidden
                hidden = tf.nn.bias_add(tf.matmul(hidden, read(f"{name}/w")), read(f"{name}/b"))
            values.append(tf.squeeze(hidden, 1))
        return tf.stack(values)

    def move_towards(self, other: "TwinCritics", share: tf.Tensor) -> None:
        for name, weight in self.weights.items():
            weight.assign_add(share * (other.weights[name] - weight), read_value=False)
