"""PPO (Schulman et al. 2017), with its two uses of the old policy apart (Hilton et al. 2022).

The ratio that is clipped compares with the learner's policy as the batch arrived. The ratio of that
to the behaviour policy, truncated at 1, weighs the advantages. Without lag this is plain PPO.
"""

from typing import NamedTuple

import tensorflow as tf

from impala.config import Config
from impala.learner.objectives.common import Objective, Taken, policy_objective
from impala.learner.objectives.impala import estimated_kl, log_ratios, traced
from impala.networks.agent import AgentOutputs
from impala.trajectory import Trajectory


class PpoTargets(NamedTuple):
    """[T, B] each, held still through all epochs."""

    log_probabilities: tf.Tensor
    advantages: tf.Tensor  # Standardised over the batch.
    returns: tf.Tensor


def ppo_targets(outputs: AgentOutputs, batch: Trajectory, config: Config) -> PpoTargets:
    taken = Taken.in_unroll(outputs, batch)
    log_rhos = log_ratios(taken, batch)
    returns = traced(outputs.baseline, log_rhos, batch.steps, config).vs
    # This difference is GAE, times the step's truncated ratio. Its mean needs the same weights.
    advantages, rhos = returns - taken.values, tf.exp(tf.minimum(log_rhos, 0.0))
    advantages -= rhos * tf.math.divide_no_nan(taken.mean(advantages), taken.mean(rhos))
    advantages *= taken.weights * tf.math.rsqrt(taken.variance(advantages) + 1e-12)
    return PpoTargets(taken.log_probabilities, advantages, returns)


def ppo_objective(taken: Taken, targets: PpoTargets, config: Config) -> Objective:
    log_ratio = taken.weights * (taken.log_probabilities - targets.log_probabilities)
    ratio = tf.exp(log_ratio)
    clipped = tf.clip_by_value(ratio, 1 - config.clip_ratio, 1 + config.clip_ratio)
    gains = tf.minimum(ratio * targets.advantages, clipped * targets.advantages)
    policy, errors = policy_objective(taken, gains, config), targets.returns - taken.values
    value_loss = config.baseline_cost * taken.total(0.5 * tf.square(errors), config)
    metrics = {
        **policy.metrics,
        "explained_variance": taken.explained_variance(targets.returns, errors),
        "update_kl": estimated_kl(taken, log_ratio),
        "clipped_ratio_share": taken.mean(tf.cast(ratio != clipped, tf.float32)),
    }
    return Objective({**policy.losses, "baseline_loss": value_loss}, metrics)
