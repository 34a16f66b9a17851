"""One policy in training: its update, and the hand-over of its weights to the actor."""

import collections
import logging

import numpy as np
import tensorflow as tf

from impala.actors.rows import Rows
from impala.config import Config
from impala.graphs import compile_step
from impala.learner.algorithms import Algorithm
from impala.learner.replicas import replicate
from impala.networks.agent import Agent
from impala.runs.checkpoints import Arrays, PolicyState
from impala.trajectory import Trajectory

logger = logging.getLogger("impala")


class Trainee:
    def __init__(
        self,
        agent: Agent,
        learner: Algorithm,
        rows: Rows,
        config: Config,
        use_xla: bool,
        strategy: tf.distribute.Strategy | None,
        has_fleet: bool,
    ) -> None:
        self.agent, self.learner, self._rows = agent, learner, rows
        self._lag = config.forced_policy_lag
        self._gives_at_once = not (self._lag or config.deterministic or has_fleet)
        self._held_back: collections.deque = collections.deque()
        self._learn = tf.function(learner.update, jit_compile=True) if use_xla else learner.update
        if strategy:
            self._learn = replicate(strategy, agent, learner.update, use_xla)
        specs = tf.nest.flatten(rows.batch_spec)
        # The order in which a sum meets its terms can otherwise depend on the threads' timing.
        in_order = config.deterministic
        self._step = compile_step(self._learn_and_hand_over, config, *specs, in_order=in_order)

    def update(self, batch: Trajectory) -> dict[str, np.ndarray]:
        """Returns the learner's metrics, and its counts of frames and steps."""
        metrics = self.learner.rehearse(batch)
        if not metrics.get("finite", True):
            return metrics
        metrics |= {name: x.numpy() for name, x in self._step(*tf.nest.flatten(batch)).items()}
        if self._lag:
            self._held_back.append((self.weights(), self.learner.updates.numpy()))
            if len(self._held_back) > self._lag:
                self._rows.load_weights(*self._held_back.popleft())
        return metrics

    def give_weights(self) -> None:
        self._rows.load_weights(self.agent.named_weights(), self.learner.updates)

    def weights(self) -> Arrays:
        return {name: weight.numpy() for name, weight in self.agent.named_weights().items()}

    def state(self) -> PolicyState:
        learner = {name: variable.numpy() for name, variable in self.learner.named_state().items()}
        return PolicyState(self.weights(), learner)

    def restore(self, state: PolicyState) -> None:
        self.agent.load_weights(state.weights)
        variables = self.learner.named_state()
        for name in variables.keys() & state.learner.keys():
            variables[name].assign(state.learner[name])
        if variables.keys() - state.learner.keys():
            logger.warning("The optimiser has changed, so its statistics start afresh.")

    def _learn_and_hand_over(self, *arrays: tf.Tensor) -> dict[str, tf.Tensor]:
        metrics = self._learn(tf.nest.pack_sequence_as(self._rows.batch_spec, arrays))
        if self._gives_at_once:
            self.give_weights()
        frames, steps = self.learner.frames.read_value(), self.learner.steps.read_value()
        return {**metrics, "frames": frames, "steps": steps}
