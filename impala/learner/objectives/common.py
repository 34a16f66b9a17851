"""What objectives share. Row `t` of a [T, B] tensor pairs `decisions[t]` with `steps[t + 1]`."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from impala.config import Config
from impala.networks.agent import AgentOutputs
from impala.trajectory import Nest, Step, Trajectory


@dataclasses.dataclass(frozen=True)
class Objective:
    losses: dict[str, tf.Tensor]  # Scalars, already weighted; their sum is minimised.
    metrics: dict[str, tf.Tensor]  # Scalars, over valid transitions.

    def with_losses(self, **losses: tf.Tensor) -> "Objective":
        return dataclasses.replace(self, losses={**self.losses, **losses})


class Taken(NamedTuple):
    """What the present network makes of the actions that were taken. Every field is [T, B]."""

    weights: tf.Tensor  # 1 where the transition is valid, else 0
    log_probabilities: tf.Tensor
    entropies: tf.Tensor
    overshoots: tf.Tensor | None
    values: tf.Tensor | None

    @classmethod
    def in_unroll(cls, outputs: AgentOutputs, batch: Trajectory) -> "Taken":
        weights = tf.cast(batch.steps.valid[1:], tf.float32)
        parts = _read(outputs, batch.decisions.action)
        return cls(weights, *(None if part is None else part[:-1] for part in parts))

    @classmethod
    def at_every_step(cls, outputs: AgentOutputs, actions: Nest) -> "Taken":
        parts = _read(outputs, actions)
        return cls(tf.ones_like(parts[0]), *parts)

    def mean(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.weights * x) / tf.maximum(tf.reduce_sum(self.weights), 1.0)

    def variance(self, x: tf.Tensor) -> tf.Tensor:
        return self.mean(tf.square(x - self.mean(x)))

    def total(self, x: tf.Tensor, config: Config) -> tf.Tensor:
        """Sums or averages a loss over valid transitions, as `config.loss_reduction` says."""
        return self.mean(x) if config.loss_reduction == "mean" else tf.reduce_sum(self.weights * x)

    def explained_variance(self, targets: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
        spread = self.variance(targets)
        return tf.math.divide_no_nan(spread - self.variance(errors), spread)


def policy_objective(taken: Taken, gains: tf.Tensor, config: Config) -> Objective:
    """Ascends [T, B] `gains` and the entropy."""
    losses = {
        "policy_loss": -taken.total(gains, config),
        "entropy_loss": -config.entropy_cost * taken.total(taken.entropies, config),
    }
    if taken.overshoots is not None:
        # Far beyond a bound every draw is clipped to the same action, so nothing else pulls back.
        losses["bounds_loss"] = config.bounds_cost * taken.total(taken.overshoots, config)
    return Objective(losses, {"entropy": taken.mean(taken.entropies)})


def training_rewards(steps: Step, config: Config) -> tf.Tensor:
    """Returns [T, B]: shaped, scaled and clipped, and 0 where the transition is not valid."""
    rewards = steps.reward + steps.bonus if config.reward_shaping else steps.reward
    rewards = tf.where(steps.valid[1:], rewards[1:], 0.0) * config.reward_scale
    if config.reward_clipping == "abs_one":
        return tf.clip_by_value(rewards, -1.0, 1.0)
    if config.reward_clipping == "soft_asymmetric":
        return tf.where(rewards < 0, 0.3 * 5.0, 5.0) * tf.tanh(rewards / 5.0)
    return rewards


def discounts(steps: Step, config: Config) -> tf.Tensor:
    return tf.where(steps.terminated[1:], 0.0, config.discounting)


def _read(outputs: AgentOutputs, actions: Nest) -> tuple[tf.Tensor | None, ...]:
    policy = outputs.policy
    return policy.log_probability(actions), policy.entropy(), outputs.overshoot, outputs.baseline
