"""RMSProp by TensorFlow 1's rule, and Adam, on the fused kernels.

`apply` takes an `enabled` flag. When it is false the gradients must be zeros, and nothing changes.
That is done with neutral coefficients, since a branch would make a GPU wait for its host.
"""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

Variables = Mapping[str, tf.Variable]
Gradients = Mapping[str, tf.Tensor]


class OptimizerSettings(NamedTuple):
    optimizer: str
    max_gradient_norm: float | None
    decay: float
    momentum: float
    epsilon: float
    adam_beta1: float
    adam_beta2: float
    adam_epsilon: float


class RmsProp:
    """The mean square starts at 1 and epsilon is inside the root, as in the original trainer."""

    def __init__(self, weights: Variables, settings: OptimizerSettings) -> None:
        self._weights = weights
        self._settings = settings
        self._mean_squares = _slots(weights, 1.0)
        self._steps = _slots(weights, 0.0)

    def named_state(self) -> dict[str, tf.Variable]:
        return {
            **_prefixed("rmsprop/mean_square", self._mean_squares),
            **_prefixed("rmsprop/momentum", self._steps),
        }

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor, enabled: tf.Tensor) -> None:
        settings = self._settings
        decay = tf.where(enabled, settings.decay, 1.0)
        momentum, epsilon = tf.constant(settings.momentum), tf.constant(settings.epsilon)
        for name, weight in self._weights.items():
            gradient, mean_square, step = (
                gradients[name],
                self._mean_squares[name],
                self._steps[name],
            )
            if settings.momentum == 0:
                tf.raw_ops.ResourceApplyRMSProp(
                    var=weight.handle,
                    ms=mean_square.handle,
                    mom=step.handle,
                    lr=learning_rate,
                    rho=decay,
                    momentum=momentum,
                    epsilon=epsilon,
                    grad=gradient,
                )
                continue
            # No coefficients make the fused kernel keep its momentum without applying it.
            mean_square.assign_add((1 - decay) * (tf.square(gradient) - mean_square))
            push = learning_rate * gradient * tf.math.rsqrt(mean_square + epsilon)
            step.assign(tf.where(enabled, momentum, 1.0) * step + push)
            weight.assign_sub(tf.cast(enabled, tf.float32) * step)


class Adam:
    """Algorithm 1 of Kingma and Ba 2015: epsilon is added to the bias-corrected root."""

    def __init__(self, weights: Variables, settings: OptimizerSettings) -> None:
        self._weights = weights
        self._settings = settings
        self._means = _slots(weights, 0.0)
        self._mean_squares = _slots(weights, 0.0)
        # Its own count, since a run may change to Adam when it resumes.
        self._count = tf.Variable(0, dtype=tf.int64, trainable=False)

    def named_state(self) -> dict[str, tf.Variable]:
        return {
            **_prefixed("adam/mean", self._means),
            **_prefixed("adam/mean_square", self._mean_squares),
            "adam/count": self._count,
        }

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor, enabled: tf.Tensor) -> None:
        settings = self._settings
        count = tf.cast(self._count + 1, tf.float32)
        self._count.assign_add(tf.cast(enabled, tf.int64), read_value=False)
        beta2_power = tf.pow(settings.adam_beta2, count)
        coefficients = {
            "beta1_power": tf.pow(settings.adam_beta1, count),
            "beta2_power": beta2_power,
            "lr": tf.where(enabled, learning_rate, 0.0),
            "beta1": tf.where(enabled, settings.adam_beta1, 1.0),
            "beta2": tf.where(enabled, settings.adam_beta2, 1.0),
            # The kernel adds epsilon to the uncorrected root.
            "epsilon": settings.adam_epsilon * tf.sqrt(1 - beta2_power),
        }
        for name, weight in self._weights.items():
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=self._means[name].handle,
                v=self._mean_squares[name].handle,
                grad=gradients[name],
                **coefficients,
            )


OPTIMIZERS: dict[str, type[RmsProp | Adam]] = {"rmsprop": RmsProp, "adam": Adam}


def _slots(weights: Variables, initial: float) -> dict[str, tf.Variable]:
    return {
        name: tf.Variable(tf.fill(weight.shape, initial), trainable=False)
        for name, weight in weights.items()
    }


def _prefixed(prefix: str, slots: Variables) -> dict[str, tf.Variable]:
    return {f"{prefix}/{name}": slot for name, slot in slots.items()}
