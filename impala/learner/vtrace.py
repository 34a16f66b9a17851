"""V-trace targets, from section 4.1 of Espeholt et al. 2018 (arXiv 1802.01561)."""

from typing import NamedTuple

import tensorflow as tf

from impala.specs.trajectory import Array


class VTraceReturns(NamedTuple):
    vs: tf.Tensor
    pg_advantages: tf.Tensor


class VTraceFromLogitsReturns(NamedTuple):
    vs: tf.Tensor
    pg_advantages: tf.Tensor
    log_rhos: tf.Tensor
    behaviour_action_log_probs: tf.Tensor
    target_action_log_probs: tf.Tensor


def log_probs_from_logits_and_actions(policy_logits: Array, actions: Array) -> tf.Tensor:
    """Returns the [T, B] log-probabilities of [T, B] actions under [T, B, A] logits."""
    policy_logits = _float_tensor("policy_logits", policy_logits, rank=3)
    actions = tf.convert_to_tensor(actions, dtype_hint=tf.int32)
    _check_rank("actions", actions, 2)
    return -tf.nn.sparse_softmax_cross_entropy_with_logits(actions, policy_logits)


def from_logits(
    behaviour_policy_logits: Array,
    target_policy_logits: Array,
    actions: Array,
    discounts: Array,
    rewards: Array,
    values: Array,
    bootstrap_value: Array,
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
    name: str = "vtrace_from_logits",
    lambda_: float = 1.0,
) -> VTraceFromLogitsReturns:
    """V-trace for softmax policies, from [T, B, A] float32 logits and [T, B] integer actions.

    The other arguments are those of `from_importance_weights`. All results are [T, B] float32.
    """
    with tf.name_scope(name):
        target = log_probs_from_logits_and_actions(target_policy_logits, actions)
        behaviour = log_probs_from_logits_and_actions(behaviour_policy_logits, actions)
        log_rhos = target - behaviour
        vs, pg_advantages = from_importance_weights(
            log_rhos,
            discounts,
            rewards,
            values,
            bootstrap_value,
            clip_rho_threshold,
            clip_pg_rho_threshold,
            lambda_=lambda_,
        )
        return VTraceFromLogitsReturns(vs, pg_advantages, log_rhos, behaviour, target)


def from_importance_weights(
    log_rhos: Array,
    discounts: Array,
    rewards: Array,
    values: Array,
    bootstrap_value: Array,
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
    name: str = "vtrace_from_importance_weights",
    lambda_: float = 1.0,
    clip_c_threshold: float | tf.Tensor = 1.0,
) -> VTraceReturns:
    """V-trace from log importance weights. All tensors are float32 and may share trailing axes.

    Args:
        log_rhos: [T, B], log(target / behaviour) of each action taken. Minus infinity skips a
            step: its target is its value, its advantage is 0, and no trace crosses it.
        discounts: [T, B], the discount after each action; 0 where the episode ends.
        rewards: [T, B], the reward for each action.
        values: [T, B], the target policy's value before each action.
        bootstrap_value: [B], its value after the last.
        clip_rho_threshold: The limit on ratios in value targets (rho bar), or None.
        clip_pg_rho_threshold: The limit on ratios in advantages, or None.
        name: The name scope of the ops.
        lambda_: The decay of the trace (remark 2 of the paper).
        clip_c_threshold: The limit on ratios in the trace (c bar), for all unrolls or for each.

    Returns:
        Value targets and policy-gradient advantages, [T, B]. No gradient passes through them.
    """
    with tf.name_scope(name):
        log_rhos = _float_tensor("log_rhos", log_rhos, rank=None)
        rank = log_rhos.shape.rank
        discounts = _float_tensor("discounts", discounts, rank)
        rewards = _float_tensor("rewards", rewards, rank)
        values = _float_tensor("values", values, rank)
        bootstrap_value = _float_tensor("bootstrap_value", bootstrap_value, rank and rank - 1)

        rhos = tf.exp(log_rhos)
        last = tf.expand_dims(bootstrap_value, 0)
        next_values = tf.concat([values[1:], last], 0)
        deltas = _clip(rhos, clip_rho_threshold) * (rewards + discounts * next_values - values)
        decays = discounts * lambda_ * _clip(rhos, clip_c_threshold)
        vs = values + _discounted_sums(deltas, decays)
        next_vs = tf.concat([vs[1:], last], 0)
        advantages = _clip(rhos, clip_pg_rho_threshold) * (rewards + discounts * next_vs - values)
        return VTraceReturns(tf.stop_gradient(vs), tf.stop_gradient(advantages))


def _discounted_sums(terms: tf.Tensor, decays: tf.Tensor) -> tf.Tensor:
    """Solves `sums[t] = terms[t] + decays[t] * sums[t + 1]`, with zero after the end."""
    # Under `disable_v2_behavior`, a size is a `Dimension`, which is not None even when unknown.
    length = tf.compat.dimension_value(terms.shape[0])
    if length is None:
        return tf.scan(
            lambda total, step: step[0] + step[1] * total,
            (terms, decays),
            tf.zeros_like(terms[0] * decays[0]),
            reverse=True,
        )

    def ahead(values: tf.Tensor, steps: int) -> tf.Tensor:
        return tf.pad(values[steps:], [(0, steps)] + [(0, 0)] * (values.shape.rank - 1))

    # Each pass doubles the steps that a sum covers: log T rounds of ops, and no graph loop.
    covered = 1
    while covered < length:
        terms += decays * ahead(terms, covered)
        decays *= ahead(decays, covered)
        covered *= 2
    return terms


def _clip(rhos: tf.Tensor, threshold: float | tf.Tensor | None) -> tf.Tensor:
    return rhos if threshold is None else tf.minimum(rhos, threshold)


def _float_tensor(name: str, value: Array, rank: int | None) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value, tf.float32)
    _check_rank(name, tensor, rank)
    return tensor


def _check_rank(name: str, tensor: tf.Tensor, rank: int | None) -> None:
    if rank is not None and tensor.shape.rank not in (rank, None):
        raise ValueError(f"{name} must have rank {rank}, but its shape is {tensor.shape}.")
