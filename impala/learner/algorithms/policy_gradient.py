"""REINFORCE (Williams 1992) and the plain actor-critic. Neither corrects for policy lag."""

import gymnasium
import tensorflow as tf

from impala.config.schema import Config
from impala.learner.algorithms.base import Algorithm
from impala.learner.losses import (
    ActionStatistics,
    LossSettings,
    Objective,
    policy_objective,
    vtrace_returns,
)
from impala.networks.policy_network import AgentOutputs, Heads
from impala.specs.trajectory import Trajectory


def reinforce_objective(
    statistics: ActionStatistics, returns: tf.Tensor, settings: LossSettings
) -> Objective:
    return policy_objective(
        statistics, statistics.log_probabilities * tf.stop_gradient(returns), settings
    )


def actor_critic_objective(
    statistics: ActionStatistics, returns: tf.Tensor, settings: LossSettings
) -> Objective:
    """The critic's loss is Huber's: squared up to an error of 1, and linear beyond."""
    errors = tf.stop_gradient(returns) - statistics.values
    policy = reinforce_objective(statistics, errors, settings)
    within = tf.minimum(tf.abs(errors), 1.0)
    huber = within * (tf.abs(errors) - 0.5 * within)
    losses = {
        **policy.losses,
        "baseline_loss": settings.baseline_cost * statistics.total(huber, settings),
    }
    explained = statistics.explained_variance(returns, errors)
    return Objective(losses, {**policy.metrics, "explained_variance": explained})


class ActorCritic(Algorithm):
    def objective(self, outputs: AgentOutputs, batch: Trajectory) -> Objective:
        returns = vtrace_returns(outputs.baseline, 0.0, batch.steps, self.loss_settings).vs
        return actor_critic_objective(
            ActionStatistics.in_unroll(outputs, batch), returns, self.loss_settings
        )


class Reinforce(Algorithm):
    """A return runs to the end of its episode or of its unroll."""

    @classmethod
    def heads(
        cls, observation_space: gymnasium.Space, action_space: gymnasium.Space, config: Config
    ) -> Heads:
        return Heads(baseline=False)

    def objective(self, outputs: AgentOutputs, batch: Trajectory) -> Objective:
        statistics, settings = ActionStatistics.in_unroll(outputs, batch), self.loss_settings
        nothing = tf.zeros(tf.shape(batch.steps.reward))
        returns = vtrace_returns(nothing, 0.0, batch.steps, settings._replace(vtrace_lambda=1)).vs
        # Later steps have less of the unroll ahead, so each is compared with those beside it.
        counts = tf.reduce_sum(statistics.weights, 1, keepdims=True)
        returns -= tf.math.divide_no_nan(tf.reduce_sum(returns, 1, keepdims=True), counts)
        returns *= tf.math.rsqrt(statistics.variance(returns) + 1e-12)
        return reinforce_objective(statistics, returns, settings)
