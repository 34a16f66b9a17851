"""REINFORCE (Williams 1992), and the actor-critic that subtracts a value from its returns."""

import tensorflow as tf

from impala.config import Config
from impala.learner.objectives.common import Objective, Taken, policy_objective


def reinforce_objective(taken: Taken, returns: tf.Tensor, config: Config) -> Objective:
    return policy_objective(taken, taken.log_probabilities * tf.stop_gradient(returns), config)


def actor_critic_objective(taken: Taken, returns: tf.Tensor, config: Config) -> Objective:
    """The critic's loss is Huber's: squared up to an error of 1, and linear beyond."""
    errors = tf.stop_gradient(returns) - taken.values
    policy = reinforce_objective(taken, errors, config)
    within = tf.minimum(tf.abs(errors), 1.0)
    huber = within * (tf.abs(errors) - 0.5 * within)
    losses = {**policy.losses, "baseline_loss": config.baseline_cost * taken.total(huber, config)}
    explained = taken.explained_variance(returns, errors)
    return Objective(losses, {**policy.metrics, "explained_variance": explained})
