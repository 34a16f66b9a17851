"""Several gradient steps for one batch: picking their samples, taking them, and their metrics."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from impala.networks.graphs import CompiledOnFirstCall, GraphSettings
from impala.specs.trajectory import Array, Nest, Trajectory

Metrics = dict[str, np.ndarray]
Tensors = dict[str, tf.Tensor]


class StepsInTurn:
    """Takes a gradient step for each row of `varying`, and returns the metrics of each.

    `step(fixed, row)` returns scalar metrics. An MLP's steps cost less than calls from Python do,
    so they share one graph. A loop could leave convolutions without oneDNN, so others do not.
    """

    def __init__(self, step: Callable[[Nest, Nest], Tensors], settings: GraphSettings) -> None:
        self._step, self._names = step, list[str]()
        self._loops = settings.torso == "mlp" and settings.num_devices == 1
        self._run = CompiledOnFirstCall(self._loop if self._loops else self._stacked, settings)

    def __call__(self, fixed: Nest, varying: Nest) -> list[Metrics]:
        """The result ends with the first step that is not finite."""
        if self._loops:
            rows = self._run(fixed, varying).numpy()
        else:
            count = len(tree.flatten(varying)[0])
            rows = (self._run(fixed, row_of(varying, index)).numpy() for index in range(count))
        history = []
        for row in rows:
            history.append(dict(zip(self._names, row, strict=True)))
            if not history[-1]["finite"]:
                break
        return history

    def _loop(self, fixed: Nest, varying: Nest) -> tf.Tensor:
        step = functools.partial(self._stacked, fixed)
        return tf.map_fn(step, varying, fn_output_signature=tf.float32, parallel_iterations=1)

    def _stacked(self, fixed: Nest, row: Nest) -> tf.Tensor:
        metrics = self._step(fixed, row)
        self._names = list(metrics)
        return tf.stack([tf.cast(value, tf.float32) for value in metrics.values()])


def row_of(nest: Nest, index: int) -> Nest:
    return tree.map_structure(lambda part: part[index], nest)


def take_columns(batch: Trajectory, columns: Array, take: Any = tf.gather) -> Trajectory:
    """Returns these unrolls of a batch."""
    state = tree.map_structure(lambda part: take(part, columns, axis=0), batch.initial_state)
    over_time = tree.map_structure(lambda part: take(part, columns, axis=1), batch[1:])
    return Trajectory(state, *over_time)


def averaged(history: Sequence[Metrics]) -> Metrics:
    """Joins the metrics of gradient steps, which end at the first that is not finite."""
    means: dict[str, Any] = {
        name: np.mean([metrics[name] for metrics in history]) for name in history[0]
    }
    return means | {"finite": history[-1]["finite"]}
