"""Standardises each value of an observation by its running mean and variance."""

import math

import numpy as np
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from impala.networks.weights import WeightStore
from impala.trajectory import Array

# In standard deviations. A value that has never varied would otherwise be unbounded when it does.
CLIP = 5.0
_EPSILON = 1e-6


class Normalizer(snt.Module):
    """Its statistics are weights that no gradient moves, so they travel wherever weights do."""

    def __init__(self, store: WeightStore, name: str, space: spaces.Box, dtype: tf.DType) -> None:
        super().__init__()
        self._size = size = math.prod(space.shape)
        self._dtype = dtype
        self._count = store.add_statistic(f"{name}/count", np.zeros(()))
        self._mean = store.add_statistic(f"{name}/mean", np.zeros(size))
        self._variance = store.add_statistic(f"{name}/variance", np.ones(size))

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        """Returns `values` standardised, in the same shape."""
        scale = tf.math.rsqrt(self._variance.read() + _EPSILON)
        flat = tf.nn.bias_add(self._flat(values), -self._mean.read()) * scale
        flat = tf.cast(tf.clip_by_value(flat, -CLIP, CLIP), self._dtype)
        return tf.reshape(flat, [size or -1 for size in values.shape])

    def observe(self, values: tf.Tensor, enabled: Array) -> None:
        """Merges in the rows that are `enabled`, all or one by one (Chan et al. 1979)."""
        flat = self._flat(values)
        count, mean, variance = self._count.read(), self._mean.read(), self._variance.read()
        counted = tf.reshape(tf.cast(enabled, tf.float32), [-1, 1]) + tf.zeros_like(flat[:, :1])
        added = tf.reduce_sum(counted)
        enabled, share = added > 0, added / (count + added)
        batch_mean, batch_variance = tf.nn.weighted_moments(flat, [0], counted)
        shift = batch_mean - mean
        merged = (1 - share) * (variance + share * tf.square(shift)) + share * batch_variance
        self._count.load(tf.where(enabled, count + added, count))
        self._mean.load(tf.where(enabled, mean + share * shift, mean))
        self._variance.load(tf.where(enabled, merged, variance))

    def _flat(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(values, [-1, self._size]), tf.float32)
