"""IMPALA, with or without PopArt."""

import tensorflow as tf

from impala.config import Config
from impala.learner.algorithms.base import Algorithm
from impala.learner.objectives.impala import VTraceObjective, impala_objective
from impala.learner.popart import PopArt
from impala.networks.agent import Agent, AgentOutputs
from impala.networks.choice import VALUE_HEAD
from impala.trajectory import Trajectory


class Impala(Algorithm):
    def __init__(self, model: Agent, config: Config, counts_with: Algorithm | None = None) -> None:
        super().__init__(model, config, counts_with)
        self.popart = None
        if config.popart:
            weights = model.named_weights()
            head = weights[f"{VALUE_HEAD}/w"], weights[f"{VALUE_HEAD}/b"]
            self.popart = PopArt(*head, config.popart_rate)

    def objective(self, outputs: AgentOutputs, batch: Trajectory) -> VTraceObjective:
        units = self.popart.scale(batch.steps.level) if self.popart else None
        return impala_objective(outputs, batch, self.config, units)

    def named_state(self) -> dict[str, tf.Variable]:
        return super().named_state() | (self.popart.named_state() if self.popart else {})

    def _after_step(self, objective: VTraceObjective, batch: Trajectory, finite: tf.Tensor) -> None:
        if self.popart:
            counted = tf.logical_and(batch.steps.valid[1:], finite)
            self.popart.update(objective.vs, batch.steps.level[:-1], counted)
