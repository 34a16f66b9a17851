"""The base of every algorithm: run the network on a batch, and descend the loss's gradient."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import gymnasium
import numpy as np
import tensorflow as tf
import tree
from gymnasium.spaces import Discrete

from impala.config.schema import Config
from impala.learner.losses import LossSettings, Objective
from impala.learner.minibatches import Metrics, Tensors, averaged, take_columns
from impala.learner.optimizers import OPTIMIZERS, OptimizerSettings
from impala.learner.replay import ReplayBuffer, mix_with_replay
from impala.networks.graphs import CompiledOnFirstCall, GraphSettings
from impala.networks.policy_network import AgentOutputs, Heads, PolicyNetwork
from impala.specs.trajectory import Array, Nest, Trajectory

_Objective = TypeVar("_Objective", bound=Objective)


class GradientDescent:
    """Gradient steps on the trainable `weights`: clipped, and left out if they are not finite."""

    def __init__(self, weights: Mapping[str, tf.Variable], settings: OptimizerSettings) -> None:
        self._weights = {name: weight for name, weight in weights.items() if weight.trainable}
        self._limit = settings.max_gradient_norm
        self._optimizer = OPTIMIZERS[settings.optimizer](self._weights, settings)

    def named_state(self) -> dict[str, tf.Variable]:
        return self._optimizer.named_state()

    def step(
        self, evaluate: Callable[[], _Objective], learning_rate: Array, enabled: Array = None
    ) -> tuple[_Objective, Tensors]:
        """Returns the objective and its metrics. Unless `finite` and `enabled`, nothing moves."""
        objective, total_loss, gradients = self._differentiate(evaluate)
        norm = tf.sqrt(2.0 * tf.add_n([tf.nn.l2_loss(g) for g in gradients.values()]))
        finite = tf.math.is_finite(norm + total_loss)
        moves = finite if enabled is None else finite & enabled
        limit = self._limit
        scale = tf.where(moves, 1.0 if limit is None else limit / tf.maximum(norm, limit), 0.0)
        # One pass both clips and, with a scale of zero, wipes out NaN and infinity.
        gradients = {name: tf.math.multiply_no_nan(g, scale) for name, g in gradients.items()}
        self._optimizer.apply(gradients, learning_rate, moves)
        metrics = {"total_loss": total_loss, **objective.losses, **objective.metrics}
        return objective, {**metrics, "gradient_norm": norm, "finite": finite}

    def find_non_finite(self, evaluate: Callable[[], Objective]) -> str:
        """Says where a step on this objective first meets a NaN or an infinity."""
        objective, _, gradients = self._differentiate(evaluate)
        for kind, tensors in (
            ("the weights", self._weights),
            ("the losses", objective.losses),
            ("the gradients of", gradients),
        ):
            names = [name for name, x in tensors.items() if not np.isfinite(x.numpy()).all()]
            if names:
                return f"{kind} {', '.join(names)}"
        return "the gradient's norm"

    def _differentiate(
        self, evaluate: Callable[[], _Objective]
    ) -> tuple[_Objective, tf.Tensor, Tensors]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(self._weights.values()))
            objective = evaluate()
            total_loss = tf.add_n(list(objective.losses.values()))
        # A user's torso may leave a variable unused, and an embedding's gradient arrives sparse.
        gradients = tape.gradient(total_loss, self._weights, unconnected_gradients="zero")
        dense = {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items()}
        return objective, total_loss, dense


class Algorithm:
    """Takes one gradient step on each batch. A subclass gives `objective`, and perhaps `heads`.

    Attributes:
        steps: int64, the valid transitions trained on.
        frames: int64, those steps times the action repeat.
        updates: int64, the batches trained on.
        has_minibatches: Whether the gradient steps are taken in `run_minibatches`, several for
            each batch. `update` then only counts.
        warming: What `warm_up` was given.
        replay: It takes its form from the first batch, and then takes in any `saved_replay`.

    A run with several policies has an algorithm for each. They share the counts of steps and
    frames with `counts_with`.
    """

    # The settings with which its replay is stored. A change to one makes that useless.
    replay_depends_on: ClassVar[tuple[str, ...]] = ("unroll_length",)
    # Whether the actors wait for an update to end before they begin a second batch.
    bounds_lag: ClassVar[bool] = False

    def __init__(
        self, model: PolicyNetwork, config: Config, counts_with: "Algorithm | None" = None
    ) -> None:
        self.model, self.config = model, config
        self.descent = GradientDescent(self._trained_weights(), config.select(OptimizerSettings))
        # Callbacks may change these two.
        self.base_rate = tf.Variable(config.learning_rate, dtype=tf.float32, trainable=False)
        self.entropy_cost = tf.Variable(config.entropy_cost, dtype=tf.float32, trainable=False)
        self.loss_settings = config.select(LossSettings)._replace(entropy_cost=self.entropy_cost)
        self.frames: tf.Variable = counts_with.frames if counts_with else counter()
        self.steps: tf.Variable = counts_with.steps if counts_with else counter()
        self.updates = counter()
        self.has_minibatches = config.replayed_unrolls > 0
        self.replay: ReplayBuffer | None = None
        self.saved_replay: tuple[dict[str, np.ndarray], list[bytes]] | None = None
        self.warming: tuple[float, int, int] | None = None
        self._failed_on: Callable[[], Objective] | None = None
        self._step_on_batch = self._compiled(self._descend_on_batch)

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

    def start_from(self, weights: Mapping[str, Array]) -> None:
        """Loads another run's weights. Its algorithm may have had other heads."""
        own = self.model.named_weights()
        self.model.load_weights({name: weights.get(name, w.numpy()) for name, w in own.items()})

    @tf.autograph.experimental.do_not_convert
    def update(self, batch: Trajectory) -> Tensors:
        """Trains on a batch, counts it and returns metrics. The caller compiles it.

        Metrics are float32 scalars, except `finite` (bool) and, for a Discrete space,
        `action_counts` ([A] float32). When `finite` is false, the weights, the optimiser and the
        counters are left as they were.
        """
        metrics = {} if self.has_minibatches else self._descend_on_batch(batch)
        finite = metrics.get("finite", True)
        self._observe(batch, finite)
        return metrics | self._count(batch, finite)

    def run_minibatches(self, batch: Trajectory) -> Metrics:
        """Runs in Python, before `update`. Here, each step mixes fresh and replayed unrolls."""
        random, history = self._random(), []
        unrolls = self._with_replayed(batch, random)
        for columns in random.permutation(unrolls.steps.first.shape[1]).reshape(
            1 + self.config.replayed_unrolls, -1
        ):
            mixed = take_columns(unrolls, columns, np.take)
            history.append({name: x.numpy() for name, x in self._step_on_batch(mixed).items()})
            if not history[-1]["finite"]:
                self._failed_on = functools.partial(self.evaluate, mixed)
                break
        return averaged(history)

    def evaluate(self, batch: Trajectory) -> Any:
        """Returns the objective that an update on this batch would descend."""
        batch = tf.nest.map_structure(tf.convert_to_tensor, batch)
        return self.objective(self.model.unroll(batch.steps, batch.initial_state), batch)

    def find_non_finite(self, batch: Trajectory) -> str:
        """Says where the update that failed on this batch first met a NaN or an infinity."""
        return self.descent.find_non_finite(self._failed_on or (lambda: self.evaluate(batch)))

    def _trained_weights(self) -> dict[str, tf.Variable]:
        return self.model.named_weights()

    def _descend_on_batch(self, batch: Trajectory) -> Tensors:
        objective, metrics = self.descent.step(lambda: self.evaluate(batch), self.scheduled_rate())
        self._after_step(objective, batch, metrics["finite"])
        return metrics

    def _after_step(self, objective: Any, batch: Trajectory, finite: tf.Tensor) -> None:
        pass

    def warm_up(self, start_rate: float, start: int, frames: int) -> None:
        """From the frame `start`, the rate takes `frames` to rise to its schedule.

        Call it before `update` is compiled.
        """
        self.warming = start_rate, start, frames

    def scheduled_rate(self) -> tf.Tensor:
        config = self.config
        rate = self.base_rate.read_value()
        if config.learning_rate_schedule == "linear":
            frames_left = tf.cast(config.total_environment_frames - self.frames, tf.float32)
            rate *= tf.nn.relu(frames_left) / config.total_environment_frames
        if self.warming is None:
            return rate
        start_rate, start, frames = self.warming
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
        applied = tf.cast(enabled, tf.int64)
        steps = applied * tf.reduce_sum(tf.cast(batch.steps.valid[1:], tf.int64))
        self.steps.assign_add(steps, read_value=False)
        self.frames.assign_add(steps * self.config.num_action_repeats, read_value=False)
        self.updates.assign_add(applied, read_value=False)
        return metrics

    def _observe(self, batch: Trajectory, enabled: Array) -> None:
        # Padding and closing steps may show nothing real.
        is_real = batch.steps.first | (batch.steps.valid & ~batch.steps.terminated)
        self.model.observe(batch.steps.observation, tf.logical_and(is_real, enabled))

    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self.config.seed, int(self.updates)])

    def _open_replay(self, example: Nest, capacity: int) -> ReplayBuffer:
        if self.replay is None:
            self.replay = ReplayBuffer(example, capacity, self.config.priority_exponent)
            if self.saved_replay:
                self.replay.fill(*self.saved_replay)
                self.saved_replay = None
        return self.replay

    def _with_replayed(self, batch: Trajectory, random: np.random.Generator) -> Trajectory:
        """Stores a batch, and returns it with `replayed_unrolls` stored ones beside each."""
        config = self.config
        if not config.replayed_unrolls:
            return batch
        # With fewer, the replayed unrolls would only repeat the fresh ones.
        fewest = (1 + config.replayed_unrolls) * config.batch_size
        unrolls = max(fewest, config.replay_size // config.unroll_length)
        capacity = unrolls * (config.unroll_length + 1)
        return mix_with_replay(
            tree.map_structure(np.asarray, batch),
            lambda example: self._open_replay(example, capacity),
            config.replayed_unrolls * config.batch_size,
            random,
        )

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return CompiledOnFirstCall(function, self.config.select(GraphSettings))


def counter() -> tf.Variable:
    return tf.Variable(0, dtype=tf.int64, trainable=False)
