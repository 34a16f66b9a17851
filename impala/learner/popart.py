"""PopArt (Hessel et al. 2018, arXiv:1809.04474): each level's values in units of their own."""

from typing import NamedTuple

import tensorflow as tf

_LIMITS = 1e-4, 1e6  # Of the deviation, as in the paper.
_FLOAT32_LIMITS = 1e-12, 1e15


class ValueScale(NamedTuple):
    """A value is `deviation` times the network's output, plus `mean`."""

    mean: tf.Tensor
    deviation: tf.Tensor


class PopArt:
    """Tracks the moments of each level's value targets, and rescales that level's output to match.

    Args:
        w: [inputs, levels], the weights of the value head.
        b: [levels], its biases.
        rate: The share of the statistics that one unroll replaces.
        unit_free: Starts the values and their variance at zero, so that rewards in any unit give
            the same outputs. The statistics must then meet each target before a loss does.
    """

    def __init__(
        self, w: tf.Variable, b: tf.Variable, rate: float, unit_free: bool = False
    ) -> None:
        self._w, self._b, self._rate = w, b, rate
        self._limits = _FLOAT32_LIMITS if unit_free else _LIMITS
        if unit_free:
            w.assign(tf.zeros_like(w))
        self._mean = tf.Variable(tf.zeros(b.shape), trainable=False)
        self._variance = tf.Variable(tf.fill(b.shape, float(not unit_free)), trainable=False)
        self._unrolls = tf.Variable(tf.zeros(b.shape), trainable=False)

    def named_state(self) -> dict[str, tf.Variable]:
        state = {"mean": self._mean, "variance": self._variance, "unrolls": self._unrolls}
        return {f"popart/{name}": variable for name, variable in state.items()}

    def scale(self, levels: tf.Tensor) -> ValueScale:
        deviation = self._deviation(self._variance.read_value())
        return ValueScale(tf.gather(self._mean, levels), tf.gather(deviation, levels))

    def update(self, targets: tf.Tensor, levels: tf.Tensor, counted: tf.Tensor) -> None:
        """Moves the statistics toward the `counted` ones of these [T, B] targets (equation 6)."""
        count = self._b.shape[0]

        def sum_by_level(values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(tf.where(counted, values, 0.0), levels, count)

        mean, variance = self._mean.read_value(), self._variance.read_value()
        steps = sum_by_level(tf.ones_like(targets))
        # Moments about the old mean, since float32 loses a variance beside a large mean's square.
        errors = targets - tf.gather(mean, levels)
        shift = tf.math.divide_no_nan(sum_by_level(errors), steps)
        square = tf.math.divide_no_nan(sum_by_level(tf.square(errors)), steps)
        unrolls = steps / targets.shape[0]
        seen = self._unrolls + unrolls
        # A plain average at first, or the starting guess would linger for thousands of unrolls.
        share = tf.maximum(1 - (1 - self._rate) ** unrolls, unrolls / (seen + 1))
        new_mean = mean + share * shift
        new_variance = (1 - share) * variance + share * square - tf.square(share * shift)

        # Equation 7: the unnormalised outputs stay as they were.
        old, new = self._deviation(variance), self._deviation(new_variance)
        self._w.assign(self._w * (old / new))
        self._b.assign(self._b * (old / new) + (mean - new_mean) / new)
        self._mean.assign(new_mean)
        self._variance.assign(new_variance)
        self._unrolls.assign(seen)

    def _deviation(self, variance: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(tf.clip_by_value(variance, *(limit**2 for limit in self._limits)))
