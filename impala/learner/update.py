"""The update step: from a batch of trajectories to new weights and metrics."""

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete

from impala.config import Config
from impala.learner.objectives.impala import Objective, impala_objective
from impala.learner.optimizers import OPTIMIZERS
from impala.learner.popart import PopArt
from impala.networks.agent import Agent
from impala.networks.choice import VALUE_HEAD
from impala.trajectory import Trajectory


def evaluate(
    agent: Agent, batch: Trajectory, config: Config, popart: PopArt | None = None
) -> Objective:
    """Returns the losses and V-trace targets that an update on this batch would use."""
    batch = tf.nest.map_structure(tf.convert_to_tensor, batch)
    units = popart.scale(batch.steps.level) if popart else None
    return impala_objective(agent.unroll(batch.steps, batch.initial_state), batch, config, units)


class Learner:
    """Trains an agent, and counts how far it has come.

    Attributes:
        steps: int64, the valid transitions trained on.
        frames: int64, those steps times the action repeat.
        updates: int64, the updates applied.

    The learners of one run count steps and frames together, each with its `counts_with`.
    """

    def __init__(self, agent: Agent, config: Config, counts_with: "Learner | None" = None) -> None:
        self._agent = agent
        self._config = config
        self._weights = {name: w for name, w in agent.named_weights().items() if w.trainable}
        self._optimizer = OPTIMIZERS[config.optimizer](self._weights, config)
        self.popart = None
        if config.popart:
            head = self._weights[f"{VALUE_HEAD}/w"], self._weights[f"{VALUE_HEAD}/b"]
            self.popart = PopArt(*head, config.popart_rate)
        self.frames: tf.Variable = counts_with.frames if counts_with else _counter()
        self.steps: tf.Variable = counts_with.steps if counts_with else _counter()
        self.updates = _counter()

    def named_state(self) -> dict[str, tf.Variable]:
        """Returns what a checkpoint needs besides the agent's weights."""
        counters = {"frames": self.frames, "steps": self.steps, "updates": self.updates}
        statistics = self.popart.named_state() if self.popart else {}
        return {**counters, **self._optimizer.named_state(), **statistics}

    @tf.autograph.experimental.do_not_convert
    def update(self, batch: Trajectory) -> dict[str, tf.Tensor]:
        """Takes one gradient step and returns its metrics. The caller compiles it.

        Metrics are float32 scalars, except `finite` (bool) and, for a Discrete space,
        `action_counts` ([A] float32). When `finite` is false, the weights, the optimiser and the
        counters are left as they were.
        """
        objective, total_loss, gradients = self._differentiate(batch)
        norm = tf.sqrt(2.0 * tf.add_n([tf.nn.l2_loss(g) for g in gradients.values()]))
        finite = tf.math.is_finite(norm + total_loss)
        limit = self._config.max_gradient_norm
        scale = tf.where(finite, 1.0 if limit is None else limit / tf.maximum(norm, limit), 0.0)
        # One pass both clips and, with a scale of zero, wipes out NaN and infinity.
        gradients = {name: tf.math.multiply_no_nan(g, scale) for name, g in gradients.items()}

        learning_rate = self._learning_rate()
        metrics = {
            "total_loss": total_loss,
            **objective.losses,
            **objective.metrics,
            **self._describe(batch),
            "gradient_norm": norm,
            "learning_rate": learning_rate,
            "finite": finite,
        }
        self._optimizer.apply(gradients, learning_rate, finite)
        if self.popart:
            counted = tf.logical_and(batch.steps.valid[1:], finite)
            self.popart.update(objective.vs, batch.steps.level[:-1], counted)
        self._agent.observe(batch.steps.observation, finite)
        applied = tf.cast(finite, tf.int64)
        steps = applied * tf.reduce_sum(tf.cast(batch.steps.valid[1:], tf.int64))
        self.steps.assign_add(steps, read_value=False)
        self.frames.assign_add(steps * self._config.num_action_repeats, read_value=False)
        self.updates.assign_add(applied, read_value=False)
        return metrics

    def find_non_finite(self, batch: Trajectory) -> str:
        """Says where an update on this batch first meets a NaN or an infinity."""
        objective, _, gradients = self._differentiate(batch)
        for kind, tensors in (
            ("the weights", self._agent.named_weights()),
            ("the losses", objective.losses),
            ("the gradients of", gradients),
        ):
            names = [name for name, x in tensors.items() if not np.isfinite(x.numpy()).all()]
            if names:
                return f"{kind} {', '.join(names)}"
        return "the gradient's norm"

    def _differentiate(
        self, batch: Trajectory
    ) -> tuple[Objective, tf.Tensor, dict[str, tf.Tensor]]:
        with tf.GradientTape() as tape:
            objective = evaluate(self._agent, batch, self._config, self.popart)
            total_loss = tf.add_n(list(objective.losses.values()))
        # A user's torso may leave a variable unused, and an embedding's gradient arrives sparse.
        gradients = tape.gradient(total_loss, self._weights, unconnected_gradients="zero")
        return objective, total_loss, {n: tf.convert_to_tensor(g) for n, g in gradients.items()}

    def _learning_rate(self) -> tf.Tensor:
        config = self._config
        if config.learning_rate_schedule == "constant":
            return tf.constant(config.learning_rate, tf.float32)
        frames_left = tf.cast(config.total_environment_frames - self.frames, tf.float32)
        return tf.nn.relu(frames_left) * (config.learning_rate / config.total_environment_frames)

    def _describe(self, batch: Trajectory) -> dict[str, tf.Tensor]:
        """Returns the metrics that depend only on what the actors did."""
        weights = tf.cast(batch.steps.valid[1:], tf.float32)
        lags = tf.cast(self.updates - batch.decisions.version[:-1], tf.float32)
        lag = tf.math.divide_no_nan(tf.reduce_sum(weights * lags), tf.reduce_sum(weights))
        actions = self._agent.actions
        if not isinstance(actions.space, Discrete):
            return {"policy_lag": lag}
        counts = tf.math.unsorted_segment_sum(weights, batch.decisions.action[:-1], actions.size)
        return {"policy_lag": lag, "action_counts": counts}


def _counter() -> tf.Variable:
    return tf.Variable(0, dtype=tf.int64, trainable=False)
