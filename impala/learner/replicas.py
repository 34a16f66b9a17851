"""One update on several devices.

Each replica runs the network on its share of the unrolls, and all then take the loss of the whole
batch from the gathered outputs. So no objective, counter or statistic needs to know of replicas.
"""

from collections.abc import Callable, Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from impala.networks.policy_network import PolicyNetwork
from impala.specs.trajectory import Nest, Step


def replicator(devices: Sequence[str]) -> tf.distribute.Strategy:
    """Build the network and the algorithm within its scope."""
    return snt.distribute.Replicator(list(devices))


def replicate(
    strategy: tf.distribute.Strategy,
    model: PolicyNetwork,
    update: Callable[[Any], Any],
    use_xla: bool,
) -> Callable[[Any], Any]:
    """Returns `update` for a graph. XLA cannot span the replicas, so it compiles the network."""
    on_share = (
        tf.function(model.forward_sequence, jit_compile=True) if use_xla else model.forward_sequence
    )
    on_whole = model.forward_sequence

    def forward_sequence(steps: Step, state: Nest) -> Nest:
        if not tf.distribute.has_strategy():
            return on_whole(steps, state)
        context = tf.distribute.get_replica_context()
        index = int(tf.get_static_value(context.replica_id_in_sync_group))
        size = steps.valid.shape[1] // context.num_replicas_in_sync
        share = slice(index * size, (index + 1) * size)
        steps = tf.nest.map_structure(lambda part: part[:, share], steps)
        outputs = on_share(steps, tf.nest.map_structure(lambda part: part[share], state))
        return tf.nest.map_structure(gather, outputs)

    def gather(part: tf.Tensor) -> tf.Tensor:
        whole = tf.distribute.get_replica_context().all_gather(part, axis=1)
        length, size, *rest = part.shape
        return tf.ensure_shape(whole, [length, size * strategy.num_replicas_in_sync, *rest])

    model.forward_sequence = forward_sequence  # type: ignore[method-assign]
    return lambda batch: strategy.experimental_local_results(strategy.run(update, (batch,)))[0]


def mean_over_replicas(gradients: Nest) -> Nest:
    """Every replica's loss reaches every share, so their sum would count each that many times."""
    if not tf.distribute.has_strategy():
        return gradients
    return tf.distribute.get_replica_context().all_reduce("mean", gradients)
