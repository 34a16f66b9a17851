"""MADDPG's two losses for one agent (Lowe et al. 2017, equations 5 and 6). All tensors are [B]."""

import tensorflow as tf

from impala.learner.objectives.common import Objective

# On the inputs of the tanh, as in the paper's code: a saturated actor gets no other gradient.
_SATURATION_COST = 1e-3


def critic_objective(
    values: tf.Tensor, rewards: tf.Tensor, discounts: tf.Tensor, next_values: tf.Tensor
) -> Objective:
    errors = tf.stop_gradient(rewards + discounts * next_values) - values
    return Objective({"critic_loss": tf.reduce_mean(tf.square(errors))}, {})


def actor_objective(values: tf.Tensor, before_tanh: tf.Tensor) -> Objective:
    saturation = _SATURATION_COST * tf.reduce_mean(tf.square(before_tanh))
    return Objective({"actor_loss": -tf.reduce_mean(values), "saturation_loss": saturation}, {})
