"""Distributions over actions."""

import functools

import tensorflow as tf

# Finite, since minus infinity times a probability of zero would make the entropy NaN.
_FORBIDDEN_LOGIT = -1e9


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
        """Returns [B] int32 actions for [B, A] logits. The same [2] seed gives the same draw."""
        drawn = tf.random.stateless_categorical(self.logits, 1, seed, tf.int32)
        # A row of NaNs draws A, which an environment must never see.
        return tf.minimum(tf.squeeze(drawn, 1), self.num_actions - 1)

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._log_probabilities * tf.one_hot(actions, self.num_actions), -1)

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.exp(self._log_probabilities) * self._log_probabilities, -1)

    @functools.cached_property
    def _log_probabilities(self) -> tf.Tensor:
        return tf.nn.log_softmax(self.logits)
