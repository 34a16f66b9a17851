"""One update on several devices.

Each device runs a copy of the network, forwards and backwards, on its share of the batch. The loss,
the optimiser and the weights stay on the first, so no algorithm needs to know of the others.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from impala.networks.policy_network import PolicyNetwork
from impala.specs.trajectory import Nest, Step


def replicate(model: PolicyNetwork, devices: Sequence[str], use_xla: bool) -> None:
    """Has `model.unroll` use these devices. XLA cannot span them, so it compiles each copy."""
    replicas = [_Replica(model, device, use_xla) for device in devices]

    def forward_sequence(steps: Step, state: Nest) -> Nest:
        outputs = []
        shares = np.array_split(np.arange(steps.action_mask.shape[1]), len(replicas))
        for replica, columns in zip(replicas, filter(len, shares), strict=False):
            share = slice(columns[0], columns[-1] + 1)
            outputs.append(replica(_cut(steps, np.s_[:, share]), _cut(state, share)))
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 1), *outputs)

    model.forward_sequence = forward_sequence  # type: ignore[method-assign]


def _cut(nest: Nest, index: Any) -> Nest:
    return tf.nest.map_structure(lambda part: None if part is None else part[index], nest)


class _Replica:
    """Calls a copy of `model` on one device, and passes its gradients on to the model's weights."""

    def __init__(self, model: PolicyNetwork, device: str, use_xla: bool) -> None:
        self._model, self._device = model, device
        with tf.device(device):
            self._copy = model.build_copy()
        self._forward = self._copy.forward_sequence
        if use_xla:
            self._forward = tf.function(self._forward, jit_compile=True, autograph=False)

    def __call__(self, steps: Step, state: Nest) -> Nest:
        weights, own = self._model.named_weights(), self._copy.named_weights()
        trained = [name for name, weight in weights.items() if weight.trainable]
        sources = [own[name] for name in trained]
        with tf.device(self._device):
            self._copy.load_weights(weights)

        # Left to the caller's tape, the backward pass would run on the caller's device.
        @tf.custom_gradient
        def forward(*_: tf.Tensor) -> tuple[Nest, Callable[..., Any]]:
            with tf.device(self._device), tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(sources)
                outputs = self._forward(steps, state)

            def backward(*upstream: tf.Tensor, variables: Sequence[Any] = ()) -> tuple[list, list]:
                with tf.device(self._device):
                    flat = tf.nest.flatten(outputs)
                    gradients = tape.gradient(flat, sources, list(upstream), "zero")
                    return list(map(tf.convert_to_tensor, gradients)), [None] * len(variables)

            return outputs, backward

        return forward(*(weights[name].read_value() for name in trained))
