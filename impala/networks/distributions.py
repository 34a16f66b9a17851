"""Distributions over actions."""

import functools
import math
from collections.abc import Sequence
from typing import Protocol

import tensorflow as tf

from impala.specs.trajectory import Nest

# Finite, since minus infinity times a probability of zero would make the entropy NaN.
_FORBIDDEN_LOGIT = -1e9
_LOG_DEVIATION_LIMITS = -20.0, 2.0
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """Over whole actions, with leading axes [B] or [T, B]. Only [B] can be drawn from."""

    def sample(self, seed: tf.Tensor) -> Nest:
        """The same [2] seed gives the same draw."""

    def mode(self) -> Nest: ...

    def log_probability(self, actions: Nest) -> tf.Tensor: ...

    def entropy(self) -> tf.Tensor: ...


class Categorical:
    """A choice among A actions, from [..., A] float32 logits.

    `mask` is [..., A] bool, the allowed actions. None, or a width of 0, allows all.
    """

    def __init__(self, logits: tf.Tensor, mask: tf.Tensor | None = None) -> None:
        if mask is not None and mask.shape[-1] != 0:
            logits = tf.where(mask, logits, _FORBIDDEN_LOGIT)
        self.logits = logits
        self.num_actions: int = logits.shape[-1]

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        drawn = tf.random.stateless_categorical(self.logits, 1, seed, tf.int32)
        # A row of NaNs draws A, which an environment must never see.
        return tf.minimum(tf.squeeze(drawn, 1), self.num_actions - 1)

    def mode(self) -> tf.Tensor:
        return tf.argmax(self.logits, -1, tf.int32)

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._log_probabilities * tf.one_hot(actions, self.num_actions), -1)

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.exp(self._log_probabilities) * self._log_probabilities, -1)

    @functools.cached_property
    def _log_probabilities(self) -> tf.Tensor:
        return tf.nn.log_softmax(self.logits)


class EpsilonGreedyDistribution(Categorical):
    """The allowed action of the highest value or, with the chance `epsilon`, any allowed one."""

    def __init__(self, values: tf.Tensor, mask: tf.Tensor, epsilon: tf.Tensor | float) -> None:
        self.values = values
        self._best = Categorical(values, mask).mode()
        uniform = tf.nn.softmax(Categorical(tf.zeros_like(values), mask).logits)
        chances = (1 - epsilon) * tf.one_hot(self._best, values.shape[-1]) + epsilon * uniform
        super().__init__(tf.maximum(tf.math.log(chances), _FORBIDDEN_LOGIT))

    def mode(self) -> tf.Tensor:
        return self._best


class Joint:
    """Independent parts, whose actions nest like `structure`."""

    def __init__(self, structure: Nest, parts: Sequence[Distribution]) -> None:
        self._structure = structure
        self._parts = parts

    def sample(self, seed: tf.Tensor) -> Nest:
        seeds = tf.unstack(tf.random.split(seed, len(self._parts)))
        return self._join([part.sample(s) for part, s in zip(self._parts, seeds, strict=True)])

    def mode(self) -> Nest:
        return self._join([part.mode() for part in self._parts])

    def log_probability(self, actions: Nest) -> tf.Tensor:
        pairs = zip(self._parts, self._split(actions), strict=True)
        return functools.reduce(tf.add, [part.log_probability(action) for part, action in pairs])

    def entropy(self) -> tf.Tensor:
        return functools.reduce(tf.add, [part.entropy() for part in self._parts])

    def _join(self, actions: list[tf.Tensor]) -> Nest:
        return tf.nest.pack_sequence_as(self._structure, actions)

    def _split(self, actions: Nest) -> list[tf.Tensor]:
        return tf.nest.flatten(actions)


class MultiCategorical(Joint):
    """Choices among `counts` options each, whose actions make one array of `shape`."""

    def __init__(
        self, logits: tf.Tensor, mask: tf.Tensor, counts: Sequence[int], shape: Sequence[int]
    ) -> None:
        masked = Categorical(logits, mask).logits
        super().__init__((), [Categorical(part) for part in tf.split(masked, counts, -1)])
        self._shape = shape

    def _join(self, actions: list[tf.Tensor]) -> tf.Tensor:
        return tf.reshape(tf.stack(actions, -1), [-1, *self._shape])

    def _split(self, actions: tf.Tensor) -> list[tf.Tensor]:
        return tf.unstack(_flat(actions, self._shape), len(self._parts), -1)


class Bernoulli:
    """Independent bits that make an int32 array of `shape`, from [..., bits] logits."""

    def __init__(self, logits: tf.Tensor, shape: Sequence[int]) -> None:
        self._logits = logits
        self._shape = shape

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        noise = tf.random.stateless_uniform(tf.shape(self._logits), seed)
        return self._as_action(noise < tf.sigmoid(self._logits))

    def mode(self) -> tf.Tensor:
        return self._as_action(self._logits > 0)

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        return -self._cross_entropy(tf.cast(_flat(actions, self._shape), tf.float32))

    def entropy(self) -> tf.Tensor:
        return self._cross_entropy(tf.sigmoid(self._logits))

    def _cross_entropy(self, ones: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softplus(self._logits) - ones * self._logits, -1)

    def _as_action(self, bits: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(bits, tf.int32), [-1, *self._shape])


class Gaussian:
    """Independent normal values that make an array of `shape`, from [..., values] means."""

    def __init__(self, mean: tf.Tensor, log_deviation: tf.Tensor, shape: Sequence[int]) -> None:
        self._mean = mean
        self._log_deviation = log_deviation
        self._shape = shape

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        noise = tf.random.stateless_normal(tf.shape(self._mean), seed)
        return tf.reshape(self._mean + tf.exp(self._log_deviation) * noise, [-1, *self._shape])

    def mode(self) -> tf.Tensor:
        return tf.reshape(self._mean, [-1, *self._shape])

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        scores = (_flat(actions, self._shape) - self._mean) * tf.exp(-self._log_deviation)
        return -tf.reduce_sum(0.5 * tf.square(scores) + self._log_deviation + _LOG_ROOT_TWO_PI, -1)

    def entropy(self) -> tf.Tensor:
        total = tf.reduce_sum(self._log_deviation + 0.5 + _LOG_ROOT_TWO_PI)
        return total + tf.zeros_like(self._mean[..., 0])


class SquashedGaussian:
    """The tanh of a Gaussian (Haarnoja et al. 2018, appendix C), from [..., 2 * values] outputs."""

    def __init__(self, outputs: tf.Tensor, shape: Sequence[int]) -> None:
        self._mean, log_deviation = tf.split(outputs, 2, -1)
        self._log_deviation = tf.clip_by_value(log_deviation, *_LOG_DEVIATION_LIMITS)
        self._shape = shape

    def draw(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns flat actions and their log-probabilities, with gradients, for normal `noise`."""
        raw = self._mean + tf.exp(self._log_deviation) * noise
        log_slope = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))
        terms = 0.5 * tf.square(noise) + self._log_deviation + _LOG_ROOT_TWO_PI + log_slope
        return tf.tanh(raw), -tf.reduce_sum(terms, -1)

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        actions, _ = self.draw(tf.random.stateless_normal(tf.shape(self._mean), seed))
        return tf.reshape(actions, [-1, *self._shape])

    def mode(self) -> tf.Tensor:
        return tf.reshape(tf.tanh(self._mean), [-1, *self._shape])

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        raw = tf.atanh(tf.clip_by_value(_flat(actions, self._shape), -1 + 1e-6, 1 - 1e-6))
        return self.draw((raw - self._mean) * tf.exp(-self._log_deviation))[1]

    def entropy(self) -> tf.Tensor:
        raise NotImplementedError("It has no closed form. Estimate it from a draw.")


def _flat(actions: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Merges the trailing axes, which have `shape`, into one."""
    leading = actions.shape[: len(actions.shape) - len(shape)]
    return tf.reshape(actions, [*(size or -1 for size in leading), math.prod(shape)])
