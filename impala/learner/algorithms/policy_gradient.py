"""REINFORCE and the plain actor-critic, on unrolls. Neither corrects for policy lag."""

import gymnasium
import tensorflow as tf

from impala.config import Config
from impala.learner.algorithms.base import Algorithm
from impala.learner.objectives.common import Objective, Taken
from impala.learner.objectives.impala import traced
from impala.learner.objectives.policy_gradient import actor_critic_objective, reinforce_objective
from impala.networks.agent import AgentOutputs, Heads
from impala.trajectory import Trajectory


class ActorCritic(Algorithm):
    def objective(self, outputs: AgentOutputs, batch: Trajectory) -> Objective:
        returns = traced(outputs.baseline, 0.0, batch.steps, self.config).vs
        return actor_critic_objective(Taken.in_unroll(outputs, batch), returns, self.config)


class Reinforce(Algorithm):
    """A return runs to the end of its episode or of its unroll."""

    @classmethod
    def heads(
        cls, observation_space: gymnasium.Space, action_space: gymnasium.Space, config: Config
    ) -> Heads:
        return Heads(baseline=False)

    def objective(self, outputs: AgentOutputs, batch: Trajectory) -> Objective:
        taken, config = Taken.in_unroll(outputs, batch), self.config
        nothing = tf.zeros(tf.shape(batch.steps.reward))
        returns = traced(nothing, 0.0, batch.steps, config.replace(vtrace_lambda=1)).vs
        # Later steps have less of the unroll ahead, so each is compared with those beside it.
        counts = tf.reduce_sum(taken.weights, 1, keepdims=True)
        returns -= tf.math.divide_no_nan(tf.reduce_sum(returns, 1, keepdims=True), counts)
        returns *= tf.math.rsqrt(taken.variance(returns) + 1e-12)
        return reinforce_objective(taken, returns, config)
