"""IMPALA's actor-critic loss with V-trace (Espeholt et al. 2018, section 4.2)."""

import math
from typing import NamedTuple

import tensorflow as tf

from impala.config import Config
from impala.learner import vtrace
from impala.learner.popart import ValueScale
from impala.networks.agent import AgentOutputs
from impala.trajectory import Trajectory


class Objective(NamedTuple):
    """Row `t` of a [T, B] field pairs `decisions[t]` with its outcome, `steps[t + 1]`."""

    losses: dict[str, tf.Tensor]  # Scalars, already weighted; their sum is minimised.
    metrics: dict[str, tf.Tensor]  # Scalars, over valid transitions.
    log_rhos: tf.Tensor  # [T, B]; 0 where the transition is not valid
    vs: tf.Tensor  # [T, B]; the baseline itself where it is not valid
    pg_advantages: tf.Tensor  # [T, B]; 0 where it is not valid


def impala_objective(
    outputs: AgentOutputs, batch: Trajectory, config: Config, units: ValueScale | None = None
) -> Objective:
    """Returns the losses for `outputs = agent.unroll(batch.steps, batch.initial_state)`.

    Losses are summed over valid transitions, or averaged if `config.loss_reduction` says so.
    Gradients reach rows 0 to T - 1 of the outputs; row T only bootstraps.

    With PopArt's [T + 1, B] `units`, targets are in the reward's units and losses in the level's.
    """
    steps, decisions = batch.steps, batch.decisions
    valid = tf.convert_to_tensor(steps.valid[1:])
    weights = tf.cast(valid, tf.float32)
    count = tf.maximum(tf.reduce_sum(weights), 1.0)

    log_probabilities = outputs.policy.log_probability(decisions.action)[:-1]
    baseline = outputs.baseline * units.deviation + units.mean if units else outputs.baseline
    values = baseline[:-1]
    log_rhos = tf.where(valid, log_probabilities - decisions.log_probability[:-1], 0.0)
    rewards = steps.reward + steps.bonus if config.reward_shaping else steps.reward
    corrected = config.correction == "vtrace"
    vs, advantages = vtrace.from_importance_weights(
        # A ratio of zero takes a transition out of the targets and cuts the trace there.
        log_rhos=tf.where(valid, log_rhos if corrected else 0.0, -math.inf),
        discounts=tf.where(steps.terminated[1:], 0.0, config.discounting),
        rewards=_training_rewards(tf.where(valid, rewards[1:], 0.0), config),
        values=values,
        bootstrap_value=baseline[-1],
        clip_rho_threshold=config.clip_rho_threshold if corrected else None,
        clip_pg_rho_threshold=config.clip_pg_rho_threshold if corrected else None,
        lambda_=config.vtrace_lambda,
    )

    errors = vs - values
    if units:
        errors, advantages = errors / units.deviation[:-1], advantages / units.deviation[:-1]
    entropy = tf.reduce_sum(weights * outputs.policy.entropy()[:-1])
    scale = 1.0 / count if config.loss_reduction == "mean" else 1.0
    losses = {
        "policy_loss": -scale * tf.reduce_sum(log_probabilities * advantages),
        "baseline_loss": config.baseline_cost * scale * tf.nn.l2_loss(errors),
        "entropy_loss": -config.entropy_cost * scale * entropy,
    }
    if outputs.overshoot is not None:
        # Far beyond a bound every draw is clipped to the same action, so nothing else pulls back.
        overshoot = tf.reduce_sum(weights * outputs.overshoot[:-1])
        losses["bounds_loss"] = config.bounds_cost * scale * overshoot

    def variance(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(weights * tf.square(x - tf.reduce_sum(weights * x) / count)) / count

    spread = variance((vs - units.mean[:-1]) / units.deviation[:-1] if units else vs)
    # The margin keeps rounding from counting as clipping when the policies are the same.
    limit = config.clip_rho_threshold if corrected else None
    clipped = log_rhos > (math.inf if limit is None else math.log(limit) + 1e-4)
    metrics = {
        "entropy": entropy / count,
        "explained_variance": tf.math.divide_no_nan(spread - variance(errors), spread),
        # rho - 1 - log rho has the mean KL(behaviour || target), and is never negative.
        "behaviour_kl": tf.reduce_sum(tf.math.expm1(log_rhos) - log_rhos) / count,
        "clipped_ratio_share": tf.reduce_sum(tf.where(clipped, weights, 0.0)) / count,
    }
    return Objective(losses, metrics, log_rhos, vs, advantages)


def _training_rewards(rewards: tf.Tensor, config: Config) -> tf.Tensor:
    rewards *= config.reward_scale
    if config.reward_clipping == "abs_one":
        return tf.clip_by_value(rewards, -1.0, 1.0)
    if config.reward_clipping == "soft_asymmetric":
        return tf.where(rewards < 0, 0.3 * 5.0, 5.0) * tf.tanh(rewards / 5.0)
    return rewards
