"""Asynchronous PPO: PPO's clipped loss on V-trace's targets, with nothing left to tune.

Values are normalised by PopArt, and observations before they are first trained on, so units do
not matter. Each epoch estimates the advantages again (Andrychowicz et al. 2021). The step size and
the entropy bonus follow what the last update did.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from impala.config.schema import Config
from impala.learner.algorithms.base import Algorithm
from impala.learner.algorithms.ppo import PpoTargets, ppo_objective, standardised, value_targets
from impala.learner.controllers import EntropyController, StepSizeController
from impala.learner.losses import (
    ActionStatistics,
    Objective,
    estimated_kl,
    log_ratios,
)
from impala.learner.minibatches import Metrics, StepsInTurn, Tensors, averaged
from impala.learner.popart import PopArt
from impala.networks.architecture import VALUE_HEAD
from impala.networks.graphs import GraphSettings
from impala.networks.policy_network import PolicyNetwork
from impala.specs.spaces import continuous_values
from impala.specs.trajectory import Array, Nest, Step, Trajectory

_MOST_KL = 3.0  # In units of `target_kl`. An epoch that goes further is a batch's last.


class _Samples(NamedTuple):
    """A minibatch takes some columns: whole unrolls for an LSTM, and single steps otherwise."""

    initial_state: Nest
    steps: Step
    actions: Nest
    targets: PpoTargets
    weights: tf.Tensor


class Appo(Algorithm):
    bounds_lag = True  # The ratios of an older policy would make the targets noisy.

    def __init__(
        self, model: PolicyNetwork, config: Config, counts_with: Algorithm | None = None
    ) -> None:
        super().__init__(model, config, counts_with)
        self.has_minibatches = True
        weights = model.named_weights()
        head = weights[f"{VALUE_HEAD}/w"], weights[f"{VALUE_HEAD}/b"]
        self.popart = PopArt(*head, config.popart_rate, unit_free=True)
        # Each step measures the divergence that those before it have made, so one alone sees none.
        can_measure = config.epochs * config.minibatches > 1
        self._step_size = StepSizeController(config.target_kl * can_measure)
        self._entropy = EntropyController(
            config.adapt_entropy,
            continuous_values(model.actions.space),
            config.entropy_decay_updates,
        )
        self._observe_first = self._compiled(lambda batch: Algorithm._observe(self, batch, True))
        self._samples = self._compiled(self._prepare)
        self._steps = StepsInTurn(self._descend, config.select(GraphSettings))

    def named_state(self) -> dict[str, tf.Variable]:
        parts = self.popart, self._step_size, self._entropy
        return super().named_state() | {k: v for x in parts for k, v in x.named_state().items()}

    def run_minibatches(self, batch: Trajectory) -> Metrics:
        config, random = self.config, self._random()
        self._observe_first(batch)
        batch = tf.nest.map_structure(tf.convert_to_tensor, self._with_replayed(batch, random))
        anchor, first = tf.zeros(batch.steps.valid[1:].shape), Metrics()
        for epoch in range(config.epochs):
            samples, anchor, measured = self._samples(batch, anchor, np.bool_(epoch == 0))
            first = first or {name: value.numpy() for name, value in measured.items()}
            count = min(config.minibatches, size := samples.weights.shape[1])
            order = random.permutation(size)[: size - size % count].reshape(count, -1)
            metrics = averaged(history := self._steps(samples, order))
            if not metrics["finite"]:
                failed = order[len(history) - 1]
                self._failed_on = functools.partial(self._on_minibatch, samples, failed)
                return metrics
            if metrics["update_kl"] > _MOST_KL * (config.target_kl or math.inf):
                break
        frames = config.batch_size * config.unroll_length * config.num_action_repeats
        share, entropy = frames / config.total_environment_frames, float(metrics["entropy"])
        adapted = {
            "step_size_factor": self._step_size.adapt(float(metrics["update_kl"])),
            "added_entropy_cost": self._entropy.adapt(entropy, int(self.updates), share),
        }
        return metrics | first | {name: np.array(value) for name, value in adapted.items()}

    def _observe(self, batch: Trajectory, enabled: Array) -> None:
        """`run_minibatches` has done it."""

    def _prepare(
        self, batch: Trajectory, anchor: tf.Tensor, is_first: tf.Tensor
    ) -> tuple[_Samples, tf.Tensor, Tensors]:
        """`anchor` is [T, B], the log-probabilities before the first epoch, which returns them."""
        outputs = self.model.unroll(batch.steps, batch.initial_state)
        statistics = ActionStatistics.in_unroll(outputs, batch)
        anchor = tf.where(is_first, statistics.log_probabilities, anchor)
        log_rhos = log_ratios(statistics._replace(log_probabilities=anchor), batch)
        levels = batch.steps.level * int(self.config.popart)
        units = self.popart.scale(levels)
        values = outputs.baseline * units.deviation + units.mean
        returns = value_targets(values, log_rhos, batch.steps, self.loss_settings)
        # Rewards that overflow must reach the loss, which names them, and not the statistics.
        counted = batch.steps.valid[1:] & is_first & tf.math.is_finite(tf.square(returns))
        self.popart.update(returns, levels[:-1], counted)

        mean, deviation = self.popart.scale(levels[:-1])
        errors, returns = (returns - values[:-1]) / deviation, (returns - mean) / deviation
        advantages = standardised(errors, log_rhos, statistics, self.loss_settings)
        targets = PpoTargets(anchor, advantages, returns)
        metrics = {
            "explained_variance": statistics.explained_variance(returns, errors),
            "behaviour_kl": estimated_kl(statistics, log_rhos),
        }
        return self._arranged(batch, targets, statistics.weights), anchor, metrics

    def _arranged(self, batch: Trajectory, targets: PpoTargets, weights: tf.Tensor) -> _Samples:
        played, rated = (batch.steps, batch.decisions.action), (targets, weights)
        if self.config.core == "lstm":  # The last step stays, and counts for nothing.
            rated = tf.nest.map_structure(lambda x: tf.pad(x, [(0, 1), (0, 0)]), rated)
        else:
            played = tf.nest.map_structure(lambda x: x[:-1], played)
            played, rated = tf.nest.map_structure(
                lambda x: tf.reshape(x, [1, x.shape[0] * x.shape[1], *x.shape[2:]]), (played, rated)
            )
        return _Samples(batch.initial_state, *played, *rated)

    def _descend(self, samples: _Samples, columns: tf.Tensor) -> Tensors:
        evaluate = functools.partial(self._on_minibatch, samples, columns)
        return self.descent.step(evaluate, self.scheduled_rate() * self._step_size.factor)[1]

    def _on_minibatch(self, samples: _Samples, columns: Array) -> Objective:
        state = tf.nest.map_structure(lambda x: tf.gather(x, columns), samples.initial_state)
        steps, actions, targets, weights = tf.nest.map_structure(
            lambda x: tf.gather(x, columns, axis=1), samples[1:]
        )
        statistics = ActionStatistics.at_every_step(self.model.unroll(steps, state), actions)
        cost = self.loss_settings.entropy_cost + self._entropy.added_cost
        settings = self.loss_settings._replace(entropy_cost=cost)
        return ppo_objective(statistics._replace(weights=weights), targets, settings)
