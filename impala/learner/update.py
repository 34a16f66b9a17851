"""The update step: from a batch of trajectories to new weights and metrics."""

import tensorflow as tf

from impala.config import Config
from impala.learner.objectives.impala import Objective, impala_objective
from impala.learner.optimizers import OPTIMIZERS
from impala.networks.agent import Agent
from impala.trajectory import Trajectory


def evaluate(agent: Agent, batch: Trajectory, config: Config) -> Objective:
    """Returns the losses and V-trace targets that an update on this batch would use."""
    batch = tf.nest.map_structure(tf.convert_to_tensor, batch)
    return impala_objective(agent.unroll(batch.steps, batch.initial_state), batch, config)


class Learner:
    """Trains an agent, and counts how far it has come.

    Attributes:
        steps: int64, the valid transitions trained on.
        frames: int64, those steps times the action repeat.
        updates: int64, the updates applied.
    """

    def __init__(self, agent: Agent, config: Config) -> None:
        self._agent = agent
        self._config = config
        self._weights = agent.named_weights()
        self._optimizer = OPTIMIZERS[config.optimizer](self._weights, config)
        self.frames = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)

    def named_state(self) -> dict[str, tf.Variable]:
        """Returns what a checkpoint needs besides the agent's weights."""
        counters = {"frames": self.frames, "steps": self.steps, "updates": self.updates}
        return {**counters, **self._optimizer.named_state()}

    @tf.autograph.experimental.do_not_convert
    def update(self, batch: Trajectory) -> dict[str, tf.Tensor]:
        """Takes one gradient step and returns its metrics. The caller compiles it.

        Metrics are float32 scalars, except `action_counts` ([A] float32) and `finite` (bool). When
        `finite` is false, the weights, the optimiser and the counters are left as they were.
        """
        with tf.GradientTape() as tape:
            objective = evaluate(self._agent, batch, self._config)
            total_loss = tf.add_n(list(objective.losses.values()))
        gradients = {
            name: tf.convert_to_tensor(gradient)  # An embedding's gradient arrives sparse.
            for name, gradient in tape.gradient(total_loss, self._weights).items()
        }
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
        applied = tf.cast(finite, tf.int64)
        steps = applied * tf.reduce_sum(tf.cast(batch.steps.valid[1:], tf.int64))
        self.steps.assign_add(steps, read_value=False)
        self.frames.assign_add(steps * self._config.num_action_repeats, read_value=False)
        self.updates.assign_add(applied, read_value=False)
        return metrics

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
        actions = batch.decisions.action[:-1]
        return {
            "policy_lag": tf.math.divide_no_nan(
                tf.reduce_sum(weights * lags), tf.reduce_sum(weights)
            ),
            "action_counts": tf.math.unsorted_segment_sum(
                weights, actions, self._agent.num_actions
            ),
        }
