"""PPO (Schulman et al. 2017): several epochs over each batch, in minibatches of whole unrolls.

Its two uses of the old policy are kept apart (Hilton et al. 2022). The ratio that is clipped
compares with the learner's policy as the batch arrived. The ratio of that to the behaviour policy,
once truncated, weighs the advantages. Without lag this is plain PPO.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from impala.config.schema import Config
from impala.learner.algorithms.base import Algorithm
from impala.learner.losses import (
    ActionStatistics,
    LossSettings,
    Objective,
    discounts,
    estimated_kl,
    log_ratios,
    policy_objective,
    vtrace_returns,
)
from impala.learner.minibatches import Metrics, Tensors, averaged, take_columns
from impala.networks.policy_network import AgentOutputs, PolicyNetwork
from impala.specs.trajectory import Array, Step, Trajectory

_LARGEST_TRACE = 10.0


class PpoTargets(NamedTuple):
    """[T, B] each, held still through all epochs."""

    log_probabilities: tf.Tensor
    advantages: tf.Tensor  # Standardised over the batch.
    returns: tf.Tensor


def ppo_targets(outputs: AgentOutputs, batch: Trajectory, settings: LossSettings) -> PpoTargets:
    statistics = ActionStatistics.in_unroll(outputs, batch)
    log_rhos = log_ratios(statistics, batch)
    returns = value_targets(outputs.baseline, log_rhos, batch.steps, settings)
    advantages = standardised(returns - statistics.values, log_rhos, statistics, settings)
    return PpoTargets(statistics.log_probabilities, advantages, returns)


def value_targets(
    values: tf.Tensor, log_rhos: tf.Tensor, steps: Step, settings: LossSettings
) -> tf.Tensor:
    """Ratios average 1, so cutting them at 1 shortens the trace, by a tenth at a KL of 0.03.

    That is done only in an unroll whose trace would otherwise explode.
    """
    limit = settings.max_importance_weight
    in_trace: float | tf.Tensor = limit
    if limit > 1:
        in_trace = tf.where(_trace_explodes(log_rhos, steps, settings), 1.0, float(limit))
    return vtrace_returns(values, log_rhos, steps, settings, limit, clip_c_threshold=in_trace).vs


def _trace_explodes(log_rhos: tf.Tensor, steps: Step, settings: LossSettings) -> tf.Tensor:
    """Returns [B], whether some steps in a row multiply an error by too much, as old ones can."""
    rhos = tf.minimum(tf.exp(log_rhos), settings.max_importance_weight)
    gains = tf.where(steps.valid[1:], discounts(steps, settings) * settings.vtrace_lambda * rhos, 0)
    sums = tf.cumsum(tf.math.log(tf.maximum(gains, 1e-6)))
    lowest, covered = tf.minimum(sums, 0.0), 1
    while covered < sums.shape[0]:  # A running minimum, which TensorFlow has no op for.
        lowest = tf.minimum(lowest, tf.pad(lowest[:-covered], [(covered, 0), (0, 0)]))
        covered *= 2
    return tf.reduce_max(sums - lowest, 0) > math.log(_LARGEST_TRACE)


def standardised(
    advantages: tf.Tensor, log_rhos: tf.Tensor, statistics: ActionStatistics, settings: LossSettings
) -> tf.Tensor:
    """Takes V-trace's [T, B] targets less the values, which is GAE times the truncated ratio."""
    # The mean needs the same weights.
    rhos = tf.minimum(tf.exp(log_rhos), settings.max_importance_weight)
    advantages -= rhos * tf.math.divide_no_nan(statistics.mean(advantages), statistics.mean(rhos))
    return advantages * statistics.weights * tf.math.rsqrt(statistics.variance(advantages) + 1e-12)


def ppo_objective(
    statistics: ActionStatistics, targets: PpoTargets, settings: LossSettings
) -> Objective:
    log_ratio = statistics.weights * (statistics.log_probabilities - targets.log_probabilities)
    ratio = tf.exp(log_ratio)
    clipped = tf.clip_by_value(ratio, 1 - settings.clip_ratio, 1 + settings.clip_ratio)
    gains = tf.minimum(ratio * targets.advantages, clipped * targets.advantages)
    policy, errors = (
        policy_objective(statistics, gains, settings),
        targets.returns - statistics.values,
    )
    value_loss = settings.baseline_cost * statistics.total(0.5 * tf.square(errors), settings)
    metrics = {
        **policy.metrics,
        "explained_variance": statistics.explained_variance(targets.returns, errors),
        "update_kl": estimated_kl(statistics, log_ratio),
        "clipped_ratio_share": statistics.mean(tf.cast(ratio != clipped, tf.float32)),
    }
    return Objective({**policy.losses, "baseline_loss": value_loss}, metrics)


class Ppo(Algorithm):
    def __init__(
        self, model: PolicyNetwork, config: Config, counts_with: Algorithm | None = None
    ) -> None:
        super().__init__(model, config, counts_with)
        self.has_minibatches = True
        self.targets = self._compiled(self._targets)
        self._step = self._compiled(self._descend)

    def run_minibatches(self, batch: Trajectory) -> Metrics:
        return self.fit(batch, self.targets(batch), self._random())

    def fit(self, batch: Trajectory, targets: PpoTargets, random: np.random.Generator) -> Metrics:
        size, history = batch.steps.first.shape[1], []
        orders = [random.permutation(size) for _ in range(self.config.epochs)]
        for columns in np.reshape(orders, [-1, size // self.config.minibatches]):
            metrics = self._step(batch, targets, columns)
            history.append({name: value.numpy() for name, value in metrics.items()})
            if not history[-1]["finite"]:
                self._failed_on = functools.partial(self._on_minibatch, batch, targets, columns)
                break
        return averaged(history)

    def _targets(self, batch: Trajectory) -> PpoTargets:
        return ppo_targets(
            self.model.unroll(batch.steps, batch.initial_state), batch, self.loss_settings
        )

    def _descend(self, batch: Trajectory, targets: PpoTargets, columns: Array) -> Tensors:
        evaluate = functools.partial(self._on_minibatch, batch, targets, columns)
        return self.descent.step(evaluate, self.scheduled_rate())[1]

    def _on_minibatch(self, batch: Trajectory, targets: PpoTargets, columns: Array) -> Objective:
        batch = take_columns(batch, columns)
        targets = tf.nest.map_structure(lambda part: tf.gather(part, columns, axis=1), targets)
        outputs = self.model.unroll(batch.steps, batch.initial_state)
        statistics = ActionStatistics.in_unroll(outputs, batch)
        return ppo_objective(statistics, targets, self.loss_settings)
