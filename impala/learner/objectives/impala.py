"""IMPALA's actor-critic loss with V-trace (Espeholt et al. 2018, section 4.2)."""

import dataclasses
import math

import tensorflow as tf

from impala.config import Config
from impala.learner import vtrace
from impala.learner.objectives.common import (
    Objective,
    Taken,
    discounts,
    policy_objective,
    training_rewards,
)
from impala.learner.popart import ValueScale
from impala.networks.agent import AgentOutputs
from impala.trajectory import Array, Step, Trajectory


@dataclasses.dataclass(frozen=True)
class VTraceObjective(Objective):
    log_rhos: tf.Tensor  # [T, B]; 0 where the transition is not valid
    vs: tf.Tensor  # [T, B]; the baseline itself where it is not valid
    pg_advantages: tf.Tensor  # [T, B]; 0 where it is not valid


def impala_objective(
    outputs: AgentOutputs, batch: Trajectory, config: Config, units: ValueScale | None = None
) -> VTraceObjective:
    """Returns the losses for `outputs = agent.unroll(batch.steps, batch.initial_state)`.

    Gradients reach rows 0 to T - 1 of the outputs; row T only bootstraps. With PopArt's [T + 1, B]
    `units`, targets are in the reward's units and losses in the level's.
    """
    taken = Taken.in_unroll(outputs, batch)
    baseline = outputs.baseline * units.deviation + units.mean if units else outputs.baseline
    log_rhos = log_ratios(taken, batch)
    corrected = config.correction == "vtrace"
    limits = config.clip_rho_threshold, config.clip_pg_rho_threshold
    limits = limits if corrected else (None, None)
    vs, advantages = traced(baseline, log_rhos if corrected else 0.0, batch.steps, config, *limits)

    errors, targets = vs - baseline[:-1], vs
    if units:
        errors, advantages = errors / units.deviation[:-1], advantages / units.deviation[:-1]
        targets = (vs - units.mean[:-1]) / units.deviation[:-1]
    policy = policy_objective(taken, taken.log_probabilities * advantages, config)
    value_loss = config.baseline_cost * taken.total(0.5 * tf.square(errors), config)
    # The margin keeps rounding from counting as clipping when the policies are the same.
    clipped = log_rhos > (math.inf if limits[0] is None else math.log(limits[0]) + 1e-4)
    metrics = {
        **policy.metrics,
        "explained_variance": taken.explained_variance(targets, errors),
        "behaviour_kl": estimated_kl(taken, log_rhos),
        "clipped_ratio_share": taken.mean(tf.cast(clipped, tf.float32)),
    }
    losses = {**policy.losses, "baseline_loss": value_loss}
    return VTraceObjective(losses, metrics, log_rhos, vs, advantages)


def log_ratios(taken: Taken, batch: Trajectory) -> tf.Tensor:
    """Returns [T, B] log(present / behaviour), and 0 where the transition is not valid."""
    differences = taken.log_probabilities - batch.decisions.log_probability[:-1]
    return tf.where(batch.steps.valid[1:], differences, 0.0)


def estimated_kl(taken: Taken, log_rhos: tf.Tensor) -> tf.Tensor:
    """rho - 1 - log rho has the mean KL(behaviour || target), and is never negative."""
    return taken.mean(tf.math.expm1(log_rhos) - log_rhos)


def traced(
    baseline: tf.Tensor,
    log_rhos: Array,
    steps: Step,
    config: Config,
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
) -> vtrace.VTraceReturns:
    """V-trace over a [T + 1, B] baseline. With `log_rhos` of 0, its targets are lambda-returns."""
    return vtrace.from_importance_weights(
        # A ratio of zero takes a transition out of the targets and cuts the trace there.
        log_rhos=tf.where(steps.valid[1:], log_rhos, -math.inf),
        discounts=discounts(steps, config),
        rewards=training_rewards(steps, config),
        values=baseline[:-1],
        bootstrap_value=baseline[-1],
        clip_rho_threshold=clip_rho_threshold,
        clip_pg_rho_threshold=clip_pg_rho_threshold,
        lambda_=config.vtrace_lambda,
    )
