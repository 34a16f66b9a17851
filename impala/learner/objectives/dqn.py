"""Q-learning with a target network (Mnih et al. 2015), double (van Hasselt et al. 2016) or not."""

import dataclasses

import tensorflow as tf

from impala.learner.objectives.common import Objective
from impala.learner.transitions import Transition
from impala.networks.agent import AgentOutputs


@dataclasses.dataclass(frozen=True)
class DqnObjective(Objective):
    errors: tf.Tensor  # [B], which prioritised replay goes by


def action_values(outputs: AgentOutputs) -> tf.Tensor:
    """Returns [T, B, A]. A baseline makes the network a dueling one (Wang et al. 2016)."""
    values = outputs.policy.values  # type: ignore[attr-defined]
    if outputs.baseline is None:
        return values
    return values + (outputs.baseline - tf.reduce_mean(values, -1))[..., None]


def dqn_objective(
    outputs: AgentOutputs, target_outputs: AgentOutputs, sample: Transition, weights: tf.Tensor
) -> DqnObjective:
    """Returns the mean of [B] `weights` times the squared errors.

    Args:
        outputs: For the observations in row 0. With the next ones in row 1, this network picks the
            next action, which is double Q-learning.
        target_outputs: For the next observations, in its only row.
    """
    values, next_values = action_values(outputs), action_values(target_outputs)[0]
    picker = outputs if values.shape[0] == 2 else target_outputs
    best = _at(next_values, picker.policy.mode()[-1])
    value = _at(values[0], sample.action)
    errors = tf.stop_gradient(sample.reward + sample.discount * best) - value
    loss = tf.reduce_mean(weights * tf.square(errors))
    return DqnObjective({"q_loss": loss}, {"mean_q": tf.reduce_mean(value)}, errors)


def _at(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * tf.one_hot(actions, values.shape[-1]), -1)
