"""Sums the metrics of updates where they are computed, since each fetch makes a GPU wait."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from impala.specs.trajectory import Array


class MetricSums:
    """One policy's metrics since the last `take_means`. Build it on the learner's device."""

    def __init__(self) -> None:
        # Its size is known only once the update has been traced. Until then, a 0 broadcasts.
        self._joined = tf.Variable(0, dtype=tf.float64, shape=tf.TensorShape(None), trainable=False)
        self._shapes: dict[str, tf.TensorShape] = {}
        self._sums: dict[str, Any] = collections.defaultdict(float)
        self._counts: collections.Counter[str] = collections.Counter()
        self.updates = 0

    def add_in_graph(self, metrics: Mapping[str, tf.Tensor]) -> None:
        """Takes the same names at every update. Call `count_update` after each."""
        self._shapes = {name: value.shape for name, value in metrics.items()}
        self._joined.assign(self._joined + joined(metrics), read_value=False)

    def count_update(self, more: Mapping[str, Array]) -> None:
        """`more` are metrics from outside the graph. Tensors among them stay on their device."""
        self.updates += 1
        for name, value in more.items():
            self._sums[name] += value
            self._counts[name] += 1

    def take_means(self) -> dict[str, np.ndarray]:
        if not self.updates:
            return {}
        means = {name: np.asarray(x, float) / self._counts[name] for name, x in self._sums.items()}
        ends = np.cumsum([shape.num_elements() for shape in self._shapes.values()])
        parts = np.split(self._joined.numpy() / self.updates, ends[:-1])
        for (name, shape), part in zip(self._shapes.items(), parts, strict=True):
            means[name] = part.reshape(shape)
        self._joined.assign(0, read_value=False)
        self._sums.clear()
        self._counts.clear()
        self.updates = 0
        return means


def joined(tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """Returns them end to end, in float64."""
    return tf.concat([tf.reshape(tf.cast(x, tf.float64), [-1]) for x in tensors.values()], 0)
