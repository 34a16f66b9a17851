"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018, arXiv 1812.05905)."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
import tree

from impala.config.schema import Config
from impala.learner.algorithms.base import Algorithm
from impala.learner.algorithms.off_policy import OffPolicyAlgorithm, read_steps
from impala.learner.losses import Objective
from impala.learner.minibatches import Metrics, StepsInTurn, Tensors, averaged, row_of
from impala.learner.replay import MaskedObservation, Transition
from impala.networks.critics import TwinCritics
from impala.networks.graphs import GraphSettings
from impala.networks.policy_network import Heads, PolicyNetwork
from impala.specs.trajectory import Array, Trajectory

_STEPS_IN_A_CALL = 8


class SacTerms(NamedTuple):
    """What the networks give for [B] transitions."""

    values: tf.Tensor  # [2, B], the critics' for the stored actions
    drawn_values: tf.Tensor  # [2, B], for fresh draws; only the draws have a gradient
    log_probabilities: tf.Tensor  # [B], of those draws
    next_values: tf.Tensor  # [2, B], the target critics' for draws at the next observations
    next_log_probabilities: tf.Tensor  # [B]


def sac_objective(
    terms: SacTerms, sample: Transition, log_temperature: tf.Tensor, target_entropy: float
) -> Objective:
    """Returns equations 5, 7 and 18, as means over the batch. Each moves only its own weights."""
    temperature = tf.stop_gradient(tf.exp(log_temperature))
    soft_value = tf.reduce_min(terms.next_values, 0) - temperature * terms.next_log_probabilities
    errors = tf.stop_gradient(sample.reward + sample.discount * soft_value) - terms.values
    entropy = -tf.reduce_mean(terms.log_probabilities)
    drawn_value = tf.reduce_mean(tf.reduce_min(terms.drawn_values, 0))
    losses = {
        "q_loss": tf.reduce_mean(tf.square(errors)),
        "policy_loss": -drawn_value - temperature * entropy,
        "temperature_loss": log_temperature * tf.stop_gradient(entropy - target_entropy),
    }
    metrics = {"mean_q": drawn_value, "entropy": entropy, "temperature": temperature}
    return Objective(losses, metrics)


class Sac(OffPolicyAlgorithm):
    """The critics belong to the learner alone, so actors and exports hold only the policy."""

    def __init__(
        self, model: PolicyNetwork, config: Config, counts_with: Algorithm | None = None
    ) -> None:
        sizes = model.input_size + model.actions.size, *config.mlp_sizes
        self._critics, self._target_critics = (
            TwinCritics(sizes, config.mlp_activation, config.seed) for _ in range(2)
        )
        self._log_temperature = tf.Variable(0.0)
        super().__init__(model, config, counts_with)
        self._steps = StepsInTurn(self._descend, config.select(GraphSettings))

    @classmethod
    def heads(
        cls, observation_space: gymnasium.Space, action_space: gymnasium.Space, config: Config
    ) -> Heads:
        return Heads(baseline=False, squashed=True)

    def named_state(self) -> dict[str, tf.Variable]:
        targets = {f"target/{name}": w for name, w in self._target_critics.weights.items()}
        return super().named_state() | self._own_weights() | targets

    def start_from(self, weights: Mapping[str, Array]) -> None:
        super().start_from(weights)
        for name, weight in self._own_weights().items():
            weight.assign(weights[name])
        self._target_critics.move_towards(self._critics, tf.constant(1.0))

    def run_minibatches(self, batch: Trajectory) -> Metrics:
        random, history = self._random(), []
        shape = _STEPS_IN_A_CALL, self.config.replay_batch_size
        replay, count = self._store(batch, _STEPS_IN_A_CALL)
        # With none due, samples are only measured, so that every summary has its losses.
        for _ in range(max(count, 1)):
            items = replay.sample(shape[0] * shape[1], random).items
            samples = tree.map_structure(lambda x: x.reshape(*shape, *x.shape[1:]), items)
            noise = random.standard_normal((*shape, 2, self.model.actions.size), np.float32)
            history += (steps := self._steps(np.bool_(count > 0), (samples, noise)))
            if not steps[-1]["finite"]:
                failed = row_of((samples, noise), len(steps) - 1)
                self._failed_on = functools.partial(self._on_sample, *failed)
                break
        return averaged(history)

    def _own_weights(self) -> dict[str, tf.Variable]:
        return self._critics.weights | {"log_temperature": self._log_temperature}

    def _trained_weights(self) -> dict[str, tf.Variable]:
        return super()._trained_weights() | self._own_weights()

    def _descend(self, enabled: tf.Tensor, row: tuple[Transition, tf.Tensor]) -> Tensors:
        evaluate = functools.partial(self._on_sample, *row)
        metrics = self.descent.step(evaluate, self.scheduled_rate(), enabled)[1]
        share = tf.where(enabled & metrics["finite"], self.config.target_update_rate, 0.0)
        self._target_critics.move_towards(self._critics, share)
        return metrics

    def _on_sample(self, sample: Transition, noise: Array) -> Objective:
        def draw(seen: MaskedObservation, noise: Array) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            policy = self.model.unroll(read_steps([seen]), ()).policy
            actions, log_probabilities = policy.draw(noise[None])  # type: ignore[attr-defined]
            return self.model.inputs(seen.observation), actions[0], log_probabilities[0]

        inputs, drawn, log_probabilities = draw(sample.before, noise[:, 0])
        next_inputs, next_drawn, next_log_probabilities = draw(sample.after, noise[:, 1])
        terms = SacTerms(
            self._critics(inputs, tf.reshape(sample.action, tf.shape(drawn))),
            self._critics(tf.stop_gradient(inputs), drawn, frozen=True),
            log_probabilities,
            self._target_critics(next_inputs, next_drawn),
            next_log_probabilities,
        )
        target_entropy = self.config.target_entropy * self.model.actions.size
        return sac_objective(terms, sample, self._log_temperature.read_value(), target_entropy)
