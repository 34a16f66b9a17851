"""IMPALA's actor-critic loss with V-trace (Espeholt et al. 2018, section 4.2), and PopArt."""

import dataclasses
import math

import tensorflow as tf

from impala.config.schema import Config
from impala.learner.algorithms.base import Algorithm
from impala.learner.losses import (
    ActionStatistics,
    LossSettings,
    Objective,
    estimated_kl,
    log_ratios,
    policy_objective,
    vtrace_returns,
)
from impala.learner.popart import PopArt, ValueScale
from impala.networks.architecture import VALUE_HEAD
from impala.networks.policy_network import AgentOutputs, PolicyNetwork
from impala.specs.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class VTraceObjective(Objective):
    log_rhos: tf.Tensor  # [T, B]; 0 where the transition is not valid
    vs: tf.Tensor  # [T, B]; the baseline itself where it is not valid
    pg_advantages: tf.Tensor  # [T, B]; 0 where it is not valid


def impala_objective(
    outputs: AgentOutputs,
    batch: Trajectory,
    settings: LossSettings,
    units: ValueScale | None = None,
) -> VTraceObjective:
    """Returns the losses for `outputs = network.unroll(batch.steps, batch.initial_state)`.

    Gradients reach rows 0 to T - 1 of the outputs; row T only bootstraps. With PopArt's [T + 1, B]
    `units`, targets are in the reward's units and losses in the level's.
    """
    statistics = ActionStatistics.in_unroll(outputs, batch)
    baseline = outputs.baseline * units.deviation + units.mean if units else outputs.baseline
    log_rhos = log_ratios(statistics, batch)
    corrected = settings.correction == "vtrace"
    limits = settings.clip_rho_threshold, settings.clip_pg_rho_threshold
    limits = limits if corrected else (None, None)
    vs, advantages = vtrace_returns(
        baseline, log_rhos if corrected else 0.0, batch.steps, settings, *limits
    )

    errors, targets = vs - baseline[:-1], vs
    if units:
        errors, advantages = errors / units.deviation[:-1], advantages / units.deviation[:-1]
        targets = (vs - units.mean[:-1]) / units.deviation[:-1]
    policy = policy_objective(statistics, statistics.log_probabilities * advantages, settings)
    value_loss = settings.baseline_cost * statistics.total(0.5 * tf.square(errors), settings)
    # The margin keeps rounding from counting as clipping when the policies are the same.
    clipped = log_rhos > (math.inf if limits[0] is None else math.log(limits[0]) + 1e-4)
    metrics = {
        **policy.metrics,
        "explained_variance": statistics.explained_variance(targets, errors),
        "behaviour_kl": estimated_kl(statistics, log_rhos),
        "clipped_ratio_share": statistics.mean(tf.cast(clipped, tf.float32)),
    }
    losses = {**policy.losses, "baseline_loss": value_loss}
    return VTraceObjective(losses, metrics, log_rhos, vs, advantages)


class Impala(Algorithm):
    def __init__(
        self, model: PolicyNetwork, config: Config, counts_with: Algorithm | None = None
    ) -> None:
        super().__init__(model, config, counts_with)
        self.popart = None
        if config.popart:
            weights = model.named_weights()
            head = weights[f"{VALUE_HEAD}/w"], weights[f"{VALUE_HEAD}/b"]
            self.popart = PopArt(*head, config.popart_rate)

    def objective(self, outputs: AgentOutputs, batch: Trajectory) -> VTraceObjective:
        units = self.popart.scale(batch.steps.level) if self.popart else None
        return impala_objective(outputs, batch, self.loss_settings, units)

    def named_state(self) -> dict[str, tf.Variable]:
        return super().named_state() | (self.popart.named_state() if self.popart else {})

    def _after_step(self, objective: VTraceObjective, batch: Trajectory, finite: tf.Tensor) -> None:
        if self.popart:
            counted = tf.logical_and(batch.steps.valid[1:], finite)
            self.popart.update(objective.vs, batch.steps.level[:-1], counted)
