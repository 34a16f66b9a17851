"""A network from one vector to another, for deterministic actors and their critics."""

from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from impala.config import Config
from impala.networks.layers import Linear, Mlp
from impala.networks.weights import WeightStore


class Perceptron(snt.Module):
    """[N, inputs] -> [N, outputs], through ReLU layers. Its outputs start near 0."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, seed: int) -> None:
        super().__init__()
        self._store = store = WeightStore(seed)
        config = Config(mlp_sizes=hidden, mlp_activation="relu")
        self._mlp = Mlp(store, "mlp", inputs, config, tf.float32)
        self._head = Linear(store, "head", self._mlp.output_size, outputs, 0.01, tf.float32)

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._head(self._mlp(inputs))

    def named_weights(self) -> dict[str, tf.Variable]:
        return self._store.variables()
