"""What every algorithm has: a network, its optimiser, and counts of how far it has come."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete

from impala.config import Config
from impala.graphs import CompiledOnFirstCall
from impala.learner.descent import Descent, Tensors
from impala.learner.objectives.common import Objective
from impala.networks.agent import Agent, AgentOutputs, Heads
from impala.trajectory import Array, Trajectory

Metrics = dict[str, np.ndarray]


class Algorithm:
    """Takes one gradient step on each batch. A subclass gives `objective`, and perhaps `heads`.

    Attributes:
        steps: int64, the valid transitions trained on.
        frames: int64, those steps times the action repeat.
        updates: int64, the batches trained on.

    The algorithms of one run count steps and frames together, each with its `counts_with`.
    """

    def __init__(
        self, model: Agent, config: Config, counts_with: "Algorithm | None" = None
    ) -> None:
        self.model, self.config = model, config
        self.descent = Descent(model.named_weights(), config)
        self.frames: tf.Variable = counts_with.frames if counts_with else counter()
        self.steps: tf.Variable = counts_with.steps if counts_with else counter()
        self.updates = counter()
        self._warm_up: tuple[float, int, int] | None = None

    @classmethod
    def heads(
        cls, observation_space: gymnasium.Space, action_space: gymnasium.Space, config: Config
    ) -> Heads:
        return Heads()

    def objective(self, outputs: AgentOutputs, batch: Trajectory) -> Objective:
        """Returns the losses for the model's [T + 1, B] outputs. It runs inside a graph."""
        raise NotImplementedError(f"{type(self).__name__} must define objective(outputs, batch).")

    def named_state(self) -> dict[str, tf.Variable]:
        """Returns what a checkpoint needs besides the model's weights."""
        counters = {"frames": self.frames, "steps": self.steps, "updates": self.updates}
        return {**counters, **self.descent.named_state()}

    def rehearse(self, batch: Trajectory) -> Metrics:
        """Runs in Python before `update`, for algorithms that take many steps on a batch."""
        return {}

    @tf.autograph.experimental.do_not_convert
    def update(self, batch: Trajectory) -> Tensors:
        """Trains on a batch, counts it and returns metrics. The caller compiles it.

        Metrics are float32 scalars, except `finite` (bool) and, for a Discrete space,
        `action_counts` ([A] float32). When `finite` is false, the weights, the optimiser and the
        counters are left as they were.
        """
        objective, metrics = self.descent.step(lambda: self.evaluate(batch), self.scheduled_rate())
        self._after_step(objective, batch, metrics["finite"])
        return metrics | self._count(batch, metrics["finite"])

    def evaluate(self, batch: Trajectory) -> Any:
        """Returns the objective that an update on this batch would descend."""
        batch = tf.nest.map_structure(tf.convert_to_tensor, batch)
        return self.objective(self.model.unroll(batch.steps, batch.initial_state), batch)

    def find_non_finite(self, batch: Trajectory) -> str:
        """Says where the update that failed on this batch first met a NaN or an infinity."""
        return self.descent.find_non_finite(lambda: self.evaluate(batch))

    def _after_step(self, objective: Any, batch: Trajectory, finite: tf.Tensor) -> None:
        pass

    def warm_up(self, start_rate: float, start: int, frames: int) -> None:
        """From the frame `start`, the rate takes `frames` to rise to its schedule.

        Call it before `update` is compiled.
        """
        self._warm_up = start_rate, start, frames

    def scheduled_rate(self) -> tf.Tensor:
        config = self.config
        rate = tf.constant(config.learning_rate, tf.float32)
        if config.learning_rate_schedule == "linear":
            frames_left = tf.cast(config.total_environment_frames - self.frames, tf.float32)
            rate = tf.nn.relu(frames_left) * (
                config.learning_rate / config.total_environment_frames
            )
        if self._warm_up is None:
            return rate
        start_rate, start, frames = self._warm_up
        done = tf.minimum(tf.cast(self.frames - start, tf.float32) / frames, 1.0)
        return tf.minimum(rate, start_rate + done * (rate - start_rate))

    def _count(self, batch: Trajectory, enabled: Array) -> Tensors:
        """Returns the metrics that depend only on what the actors did, and moves the counters."""
        weights = tf.cast(batch.steps.valid[1:], tf.float32)
        lags = tf.cast(self.updates - batch.decisions.version[:-1], tf.float32)
        lag = tf.math.divide_no_nan(tf.reduce_sum(weights * lags), tf.reduce_sum(weights))
        metrics = {"policy_lag": lag, "learning_rate": self.scheduled_rate()}
        if isinstance((actions := self.model.actions).space, Discrete):
            chosen = batch.decisions.action[:-1]
            metrics["action_counts"] = tf.math.unsorted_segment_sum(weights, chosen, actions.size)
        # Padding and closing steps may show nothing real.
        is_real = batch.steps.first | (batch.steps.valid & ~batch.steps.terminated)
        self.model.observe(batch.steps.observation, tf.logical_and(is_real, enabled))
        applied = tf.cast(enabled, tf.int64)
        steps = applied * tf.reduce_sum(tf.cast(batch.steps.valid[1:], tf.int64))
        self.steps.assign_add(steps, read_value=False)
        self.frames.assign_add(steps * self.config.num_action_repeats, read_value=False)
        self.updates.assign_add(applied, read_value=False)
        return metrics


class Rehearsing(Algorithm):
    """Takes its gradient steps in `rehearse`, so that `update` only counts."""

    _failed_on: Callable[[], Objective]

    @tf.autograph.experimental.do_not_convert
    def update(self, batch: Trajectory) -> Tensors:
        return self._count(batch, True)

    def find_non_finite(self, batch: Trajectory) -> str:
        return self.descent.find_non_finite(self._failed_on)

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return CompiledOnFirstCall(function, self.config)


def averaged(history: Sequence[Metrics]) -> Metrics:
    """Joins the metrics of gradient steps, which end at the first that is not finite."""
    means: dict[str, Any] = {
        name: np.mean([metrics[name] for metrics in history]) for name in history[0]
    }
    return means | {"finite": history[-1]["finite"]}


def counter() -> tf.Variable:
    return tf.Variable(0, dtype=tf.int64, trainable=False)
