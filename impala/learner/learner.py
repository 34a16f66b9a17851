"""The update step: train on a batch, then give the new weights to the actors."""

import collections
import logging
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn

import numpy as np
import tensorflow as tf

from impala.actors.source import TrajectorySource, policy_of
from impala.errors import RunError
from impala.learner.algorithms.base import Algorithm
from impala.learner.metrics import MetricSums, joined
from impala.learner.minibatches import Metrics
from impala.networks.graphs import GraphSettings, compile_step, through_one_tensor
from impala.specs.trajectory import Array, PolicyState, Step, Trajectory, Weights

logger = logging.getLogger("impala")


class LearnerSettings(NamedTuple):
    forced_policy_lag: int
    graphs: GraphSettings


class _Status(NamedTuple):
    """All that leaves the device after an update: what decides the training loop's next move."""

    finite: float
    frames: float
    steps: float
    learning_rate: float
    gradient_norm: float


class Learner:
    """Trains the policies of a run on the batches of one source.

    Args:
        algorithms: One for each policy, by its name, with its weights as training is to start.
        device: Where the algorithms were built, and where updates run.

    Attributes:
        frames, steps: Trained on so far, by all policies together.
        updates: Each policy's count of batches, which is also the version of its weights.
        update_seconds: The time spent in updates.
        last_rate, last_gradient_norm: Those of the last update.
    """

    def __init__(
        self,
        algorithms: Mapping[str, Algorithm],
        source: TrajectorySource,
        settings: LearnerSettings,
        device: str = "/CPU:0",
        use_xla: bool = False,
    ) -> None:
        self.algorithms, self._source, self._settings = algorithms, source, settings
        self._device = device
        self._first = first = next(iter(algorithms.values()))
        self.frames, self.steps = int(first.frames.numpy()), int(first.steps.numpy())
        self.updates = {policy: int(own.updates.numpy()) for policy, own in algorithms.items()}
        self.update_seconds = self.last_rate = self.last_gradient_norm = 0.0
        self.has_diverged = False
        self._held_back = {policy: collections.deque[tuple]() for policy in algorithms}
        with tf.device(device):
            self._sums = {policy: MetricSums() for policy in algorithms}
        self._graphs = {policy: self._compile(policy, use_xla) for policy in algorithms}
        self.publish_weights()

    def update(self, batch: Trajectory) -> None:
        """Trains the policy that played this batch."""
        policy, started = self.policy_of(batch), time.monotonic()
        algorithm = self.algorithms[policy]
        metrics = {}
        if algorithm.has_minibatches:
            with tf.device(self._device):
                metrics = algorithm.run_minibatches(self._source.read(policy, batch))
        status = self._graphs[policy](batch) if metrics.pop("finite", True) else None
        self.update_seconds += time.monotonic() - started
        if not (status and status.finite):
            self._give_up(algorithm.find_non_finite(self._source.read(policy, batch)))
        self._sums[policy].count_update(metrics)
        self.frames, self.steps = int(status.frames), int(status.steps)
        self.last_rate = status.learning_rate
        self.last_gradient_norm = float(metrics.get("gradient_norm", status.gradient_norm))
        self.updates[policy] += 1
        if self._settings.forced_policy_lag:
            self._publish_late(policy)

    def take_metrics(self) -> dict[str, tuple[int, Metrics]]:
        """Returns each policy's count of updates since the last call, and its means over them."""
        sums = self._sums.items()
        return {policy: (own.updates, own.take_means()) for policy, own in sums if own.updates}

    def change(self, setting: str, value: float) -> None:
        """Sets `learning_rate` or `entropy_cost`, for every policy."""
        for algorithm in self.algorithms.values():
            variables = {
                "learning_rate": algorithm.base_rate,
                "entropy_cost": algorithm.entropy_cost,
            }
            variables[setting].assign(value)

    def publish_weights(self) -> None:
        """Gives the source the present weights of every policy. It may run in a graph."""
        for policy in self.algorithms:
            self._publish(policy)

    def policy_of(self, batch: Trajectory) -> str:
        return policy_of(batch, self.algorithms)

    def learning_rate(self) -> float:
        return float(self._first.scheduled_rate())

    def weights(self) -> Weights:
        return {name: _values(own.model.named_weights()) for name, own in self.algorithms.items()}

    def state(self) -> dict[str, PolicyState]:
        """Returns what a checkpoint holds. Raises if the last step overflowed any of it."""
        states = {
            policy: PolicyState(weights, _values(self.algorithms[policy].named_state()))
            for policy, weights in self.weights().items()
        }
        for state in states.values():
            arrays = {**state.weights, **state.learner}
            if names := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
                self._give_up(", ".join(names))
        return states

    def _compile(self, policy: str, use_xla: bool) -> Callable[[Trajectory], _Status]:
        """Returns one graph that updates the weights and publishes them."""
        algorithm, spec = self.algorithms[policy], self._source.batch_specs[policy]
        graphs = self._settings.graphs
        update = algorithm.update
        if use_xla and graphs.num_devices == 1:
            update = tf.function(update, jit_compile=True)

        def step(*arrays: tf.Tensor) -> tf.Tensor:
            with tf.device(self._device):
                batch = self._source.read(policy, tf.nest.pack_sequence_as(spec, arrays))
                metrics = update(batch)
                # Each tensor that leaves a graph costs a call, so these go as one.
                status = {
                    "finite": metrics.pop("finite", True),
                    "frames": algorithm.frames.read_value(),
                    "steps": algorithm.steps.read_value(),
                    "learning_rate": metrics.pop("learning_rate"),
                    "gradient_norm": metrics.get("gradient_norm", 0.0),
                }
                metrics["rewarded_share"] = _rewarded_share(batch.steps)
                self._sums[policy].add_in_graph(metrics)
            # A deterministic run publishes later, while its actor's thread waits.
            if not (
                self._settings.forced_policy_lag or (graphs.deterministic and not graphs.debug)
            ):
                self._publish(policy)
            return joined(status)

        specs = tf.nest.flatten(spec)
        is_joined = self._device.endswith("CPU:0") and not graphs.debug
        # The order in which a sum meets its terms can otherwise depend on the threads' timing.
        run = (
            through_one_tensor(step, graphs, specs)
            if is_joined
            else compile_step(step, graphs, *specs, in_order=graphs.deterministic)
        )

        def run_on(batch: Trajectory) -> _Status:
            parts = tf.nest.flatten(batch)
            values = run(parts) if is_joined else run(*map(tf.convert_to_tensor, parts))
            return _Status(*values.numpy().tolist())

        return run_on

    def _publish(self, policy: str) -> None:
        algorithm = self.algorithms[policy]
        self._source.set_weights(policy, algorithm.model.named_weights(), algorithm.updates)

    def _publish_late(self, policy: str) -> None:
        held_back = self._held_back[policy]
        held_back.append((self.weights()[policy], np.int64(self.updates[policy])))
        if len(held_back) > self._settings.forced_policy_lag:
            self._source.set_weights(policy, *held_back.popleft())

    def _give_up(self, place: str) -> NoReturn:
        self.has_diverged = True
        raise RunError(
            f"Training has diverged: there is a NaN or an infinity in {place}. These weights are "
            "not saved. Run again with a lower --learning_rate or with --max_gradient_norm, to go "
            "on from the last checkpoint, or start a new run with a lower --reward_scale."
        )


def restore(algorithm: Algorithm, state: PolicyState) -> None:
    """Loads a policy's part of a checkpoint."""
    algorithm.model.load_weights(state.weights)
    variables = algorithm.named_state()
    for name in variables.keys() & state.learner.keys():
        variables[name].assign(state.learner[name])
    if variables.keys() - state.learner.keys():
        logger.warning("The optimiser has changed, so its statistics start afresh.")


def _rewarded_share(steps: Step) -> tf.Tensor:
    valid = tf.cast(steps.valid[1:], tf.float32)
    rewarded = valid * tf.cast(tf.not_equal(steps.reward[1:], 0.0), tf.float32)
    return tf.math.divide_no_nan(tf.reduce_sum(rewarded), tf.reduce_sum(valid))


def _values(variables: Mapping[str, tf.Variable]) -> dict[str, Array]:
    return {name: variable.numpy() for name, variable in variables.items()}
