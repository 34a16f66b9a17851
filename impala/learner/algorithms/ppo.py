"""PPO: several epochs over each batch, in minibatches of whole unrolls."""

import functools

import numpy as np
import tensorflow as tf

from impala.config import Config
from impala.learner.algorithms.base import Algorithm, Metrics, Rehearsing, averaged
from impala.learner.descent import Tensors
from impala.learner.objectives.common import Objective, Taken
from impala.learner.objectives.ppo import PpoTargets, ppo_objective, ppo_targets
from impala.networks.agent import Agent
from impala.trajectory import Array, Trajectory


class Ppo(Rehearsing):
    def __init__(self, model: Agent, config: Config, counts_with: Algorithm | None = None) -> None:
        super().__init__(model, config, counts_with)
        self.targets = self._compiled(self._targets)
        self._step = self._compiled(self._descend)

    def rehearse(self, batch: Trajectory) -> Metrics:
        random = np.random.default_rng([self.config.seed, int(self.updates)])
        return self.fit(batch, self.targets(batch), random)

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
        return ppo_targets(self.model.unroll(batch.steps, batch.initial_state), batch, self.config)

    def _descend(self, batch: Trajectory, targets: PpoTargets, columns: Array) -> Tensors:
        evaluate = functools.partial(self._on_minibatch, batch, targets, columns)
        return self.descent.step(evaluate, self.scheduled_rate())[1]

    def _on_minibatch(self, batch: Trajectory, targets: PpoTargets, columns: Array) -> Objective:
        state = tf.nest.map_structure(lambda part: tf.gather(part, columns), batch.initial_state)
        steps, decisions, targets = tf.nest.map_structure(
            lambda part: tf.gather(part, columns, axis=1), (batch.steps, batch.decisions, targets)
        )
        outputs = self.model.unroll(steps, state)
        taken = Taken.in_unroll(outputs, Trajectory(state, steps, decisions))
        return ppo_objective(taken, targets, self.config)
