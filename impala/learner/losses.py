"""What the algorithms' losses share. All are pure functions of tensors.

Row `t` of a [T, B] tensor pairs `decisions[t]` with its outcome in `steps[t + 1]`.
"""

import dataclasses
import math
from typing import NamedTuple

import tensorflow as tf

from impala.learner import vtrace
from impala.networks.policy_network import AgentOutputs
from impala.specs.trajectory import Array, Nest, Step, Trajectory


class LossSettings(NamedTuple):
    discounting: float
    entropy_cost: float
    baseline_cost: float
    bounds_cost: float
    reward_clipping: str
    reward_scale: float
    reward_shaping: float
    loss_reduction: str
    correction: str
    clip_rho_threshold: float | None
    clip_pg_rho_threshold: float | None
    vtrace_lambda: float
    clip_ratio: float
    max_importance_weight: float


@dataclasses.dataclass(frozen=True)
class Objective:
    losses: dict[str, tf.Tensor]  # Scalars, already weighted; their sum is minimised.
    metrics: dict[str, tf.Tensor]  # Scalars, over valid transitions.

    def with_losses(self, **losses: tf.Tensor) -> "Objective":
        return dataclasses.replace(self, losses={**self.losses, **losses})


class ActionStatistics(NamedTuple):
    """How the learner's network rates the actions that actors took. Every field is [T, B]."""

    weights: tf.Tensor  # 1 where the transition is valid, else 0
    log_probabilities: tf.Tensor
    entropies: tf.Tensor
    overshoots: tf.Tensor | None  # How far the means of Box actions lie beyond their bounds
    values: tf.Tensor | None

    @classmethod
    def in_unroll(cls, outputs: AgentOutputs, batch: Trajectory) -> "ActionStatistics":
        weights = tf.cast(batch.steps.valid[1:], tf.float32)
        parts = _read(outputs, batch.decisions.action)
        return cls(weights, *(None if part is None else part[:-1] for part in parts))

    @classmethod
    def at_every_step(cls, outputs: AgentOutputs, actions: Nest) -> "ActionStatistics":
        parts = _read(outputs, actions)
        return cls(tf.ones_like(parts[0]), *parts)

    def mean(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.weights * x) / tf.maximum(tf.reduce_sum(self.weights), 1.0)

    def variance(self, x: tf.Tensor) -> tf.Tensor:
        return self.mean(tf.square(x - self.mean(x)))

    def total(self, x: tf.Tensor, settings: LossSettings) -> tf.Tensor:
        """Sums or averages a loss over valid transitions, as `settings.loss_reduction` says."""
        return (
            self.mean(x) if settings.loss_reduction == "mean" else tf.reduce_sum(self.weights * x)
        )

    def explained_variance(self, targets: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
        spread = self.variance(targets)
        return tf.math.divide_no_nan(spread - self.variance(errors), spread)


def policy_objective(
    statistics: ActionStatistics, gains: tf.Tensor, settings: LossSettings
) -> Objective:
    """Ascends [T, B] `gains` and the entropy."""
    losses = {
        "policy_loss": -statistics.total(gains, settings),
        "entropy_loss": -settings.entropy_cost * statistics.total(statistics.entropies, settings),
    }
    if statistics.overshoots is not None:
        # Far beyond a bound every draw is clipped to the same action, so nothing else pulls back.
        losses["bounds_loss"] = settings.bounds_cost * statistics.total(
            statistics.overshoots, settings
        )
    return Objective(losses, {"entropy": statistics.mean(statistics.entropies)})


def training_rewards(steps: Step, settings: LossSettings) -> tf.Tensor:
    """Returns [T, B]: shaped, scaled and clipped, and 0 where the transition is not valid."""
    rewards = steps.reward + steps.bonus if settings.reward_shaping else steps.reward
    rewards = tf.where(steps.valid[1:], rewards[1:], 0.0) * settings.reward_scale
    if settings.reward_clipping == "abs_one":
        return tf.clip_by_value(rewards, -1.0, 1.0)
    if settings.reward_clipping == "soft_asymmetric":
        return tf.where(rewards < 0, 0.3 * 5.0, 5.0) * tf.tanh(rewards / 5.0)
    return rewards


def discounts(steps: Step, settings: LossSettings) -> tf.Tensor:
    return tf.where(steps.terminated[1:], 0.0, settings.discounting)


def _read(outputs: AgentOutputs, actions: Nest) -> tuple[tf.Tensor | None, ...]:
    policy = outputs.policy
    return policy.log_probability(actions), policy.entropy(), outputs.overshoot, outputs.baseline


def log_ratios(statistics: ActionStatistics, batch: Trajectory) -> tf.Tensor:
    """Returns [T, B] log(present / behaviour), and 0 where the transition is not valid."""
    differences = statistics.log_probabilities - batch.decisions.log_probability[:-1]
    return tf.where(batch.steps.valid[1:], differences, 0.0)


def estimated_kl(statistics: ActionStatistics, log_rhos: tf.Tensor) -> tf.Tensor:
    """rho - 1 - log rho has the mean KL(behaviour || target), and is never negative."""
    return statistics.mean(tf.math.expm1(log_rhos) - log_rhos)


def vtrace_returns(
    baseline: tf.Tensor,
    log_rhos: Array,
    steps: Step,
    settings: LossSettings,
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
    clip_c_threshold: float | tf.Tensor = 1.0,
) -> vtrace.VTraceReturns:
    """V-trace over a [T + 1, B] baseline. With `log_rhos` of 0, its targets are lambda-returns."""
    return vtrace.from_importance_weights(
        # A ratio of zero takes a transition out of the targets and cuts the trace there.
        log_rhos=tf.where(steps.valid[1:], log_rhos, -math.inf),
        discounts=discounts(steps, settings),
        rewards=training_rewards(steps, settings),
        values=baseline[:-1],
        bootstrap_value=baseline[-1],
        clip_rho_threshold=clip_rho_threshold,
        clip_pg_rho_threshold=clip_pg_rho_threshold,
        lambda_=settings.vtrace_lambda,
        clip_c_threshold=clip_c_threshold,
    )
