"""The acting loop: one graph that receives observations, infers, and sends actions back."""

import time
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from impala.actors.unrolls import UnrollBuffer
from impala.config import Config
from impala.environments.host import RowStatus, step_specs
from impala.environments.pool import EnvironmentPool
from impala.graphs import compile_step
from impala.networks.agent import Agent
from impala.py_process import Status
from impala.trajectory import Array, Decision, Nest, Step, Trajectory

# The longest that the loop stays in its graph, so that its caller can stop it.
_PATIENCE_SECONDS = 0.25


class Actor:
    """Plays every row of a pool with its own copy of the policy.

    Args:
        agent: Built `for_acting`; `load_weights` keeps it up to date.
        seed: Keys the sampling of actions.
        use_xla: Compiles inference. XLA needs one shape, so padding is then inferred too.
        record: If false, no unrolls are kept.
    """

    def __init__(
        self,
        pool: EnvironmentPool,
        agent: Agent,
        config: Config,
        seed: int,
        use_xla: bool = False,
        record: bool = True,
    ) -> None:
        self.environment_seconds = 0.0  # Spent waiting for a worker.
        self._pool = pool
        self._agent = agent
        self._seed = seed
        self._use_xla = use_xla
        self._error: BaseException | None = None
        self._deadline = 0.0
        workers, rows = len(pool.group), pool.rows_per_worker
        # Taking half of the workers leaves the other half stepping meanwhile.
        self._receive_size = (workers + 1) // 2
        self._row_ids = np.arange(workers * rows).reshape(workers, rows)
        self._version = tf.Variable(0, dtype=tf.int64)
        self._draws = tf.Variable(0, dtype=tf.int64)
        # The last place belongs to no worker; padding reads and writes it.
        self._states = tf.nest.map_structure(
            lambda part: tf.Variable(tf.reshape(part, [workers + 1, rows, *part.shape[1:]])),
            agent.initial_state((workers + 1) * rows),
        )
        self._infer = tf.function(agent.act, jit_compile=True) if use_xla else agent.act

        example = self._example_step()
        self.batch_spec = self._batch_spec(example, config)
        self._unrolls = None
        if record:
            state, *step = tf.nest.map_structure(lambda part: part.numpy()[0, ...], example)
            self._unrolls = UnrollBuffer(
                tf.nest.flatten(step),
                tf.nest.flatten(state),
                workers * rows,
                config.unroll_length,
                config.batch_size,
            )
        self._num_state_parts = len(tf.nest.flatten(self._states))

        pool.begin(list(range(workers)))
        self._run = compile_step(self._loop, config)

    def load_weights(self, weights: Mapping[str, Array], version: Array) -> None:
        """Takes a learner's weights. It may run, in a graph or not, while `act` does."""
        self._agent.load_weights(weights)
        self._version.assign(version)

    def act(self) -> list[Trajectory]:
        """Plays until a batch is complete or a moment has passed, and returns the new batches."""
        self._deadline = time.monotonic() + _PATIENCE_SECONDS
        self._run()
        if self._error:
            raise self._error
        batches = []
        while self._unrolls and self._unrolls.batches:
            state, fields = self._unrolls.batches.popleft()
            batches.append(tf.nest.pack_sequence_as(self.batch_spec, state + fields))
        return batches

    def _loop(self) -> None:
        tf.while_loop(lambda go_on: go_on, lambda _: [self._step()], [True], parallel_iterations=1)

    def _step(self) -> tf.Tensor:
        group = self._pool.group
        asked = tf.timestamp()
        workers, status, output = group.receive("step", self._receive_size, _PATIENCE_SECONDS)
        waited = tf.timestamp() - asked
        step = self._as_rows(output.step, workers)
        step = step._replace(observation=self._agent.prepare(step.observation))
        # Otherwise the weights would be read before the wait, and be stale by its end.
        with tf.control_dependencies([workers] if tf.inside_function() else []):
            state, decision = self._decide(step, workers)
        actions = tf.reshape(decision.action, [-1, self._pool.rows_per_worker])
        # A worker that failed gets no action: `_record` replaces it, and starts the new one.
        goes_on = status == Status.OK.value
        if not self._unrolls:  # Nor does one whose rows have played all their test episodes.
            goes_on &= tf.reduce_any(output.status != RowStatus.IDLE.value, 1) | (
                output.events != ""
            )
        group.send("step", tf.where(goes_on, workers, -1)[: tf.shape(actions)[0]], actions)
        recorded = tf.nest.flatten((state, step, decision)) if self._unrolls else []
        arguments = [waited, workers, status, output.events, output.status, *recorded]
        return tf.ensure_shape(tf.numpy_function(self._record, arguments, tf.bool), [])

    def _as_rows(self, step: Step, workers: tf.Tensor) -> Step:
        """Merges [workers, rows] into one axis, and cuts off the padding where that pays."""
        rows = self._pool.rows_per_worker
        step = tf.nest.map_structure(
            lambda part: tf.reshape(part, [self._receive_size * rows, *part.shape[2:]]), step
        )
        if self._use_xla or self._receive_size == 1:
            return step
        size = rows * tf.maximum(1, tf.math.count_nonzero(workers >= 0, dtype=tf.int32))
        return tf.nest.map_structure(lambda part: part[:size], step)

    def _decide(self, step: Step, workers: tf.Tensor) -> tuple[Nest, Decision]:
        """Returns the recurrent state from before the step, and the decision on it."""
        rows = self._pool.rows_per_worker
        size = step.first.shape[0] or tf.shape(step.first)[0]
        places = workers[: size // rows] % (len(self._pool.group) + 1)
        state = tf.nest.map_structure(
            lambda stored: tf.reshape(tf.gather(stored, places), [size, *stored.shape[2:]]),
            self._states,
        )
        version = self._version.read_value()
        seed = tf.stack([tf.constant(self._seed, tf.int64), self._draws.assign_add(1)])
        seed = tf.cast(seed, tf.int32)  # XLA's sampler takes no other type.
        action, log_probability, next_state = self._infer(step, state, seed)
        for stored, part in zip(*map(tf.nest.flatten, (self._states, next_state)), strict=True):
            stored.scatter_update(
                tf.IndexedSlices(tf.reshape(part, [-1, *stored.shape[1:]]), places)
            )
        policy = tf.zeros([size], tf.int32)
        return state, Decision(action, log_probability, policy, tf.fill([size], version))

    def _record(
        self,
        waited: float,
        workers: np.ndarray,
        status: np.ndarray,
        events: np.ndarray,
        row_status: np.ndarray,
        *arrays: np.ndarray,
    ) -> bool:
        """Files one round of steps, and returns whether the loop should go on."""
        self.environment_seconds += float(waited)
        try:
            self._pool.review(workers, status, events)
        except Exception as error:
            self._error = error  # A graph would reduce it to text.
            return False
        if self._unrolls:
            count = len(arrays[-1]) // self._pool.rows_per_worker
            rows, row_status = self._row_ids[workers[:count]].ravel(), row_status[:count].ravel()
            if (row_status != RowStatus.CONTINUES.value).any():
                self._unrolls.restart(rows[row_status == RowStatus.STARTS])
                shown = row_status != RowStatus.IDLE
                rows, arrays = rows[shown], tuple(array[shown] for array in arrays)
            parts = self._num_state_parts
            self._unrolls.add(rows, arrays[parts:], arrays[:parts])
            if self._unrolls.batches:
                return False
        return time.monotonic() < self._deadline

    def _example_step(self) -> Trajectory:
        """Returns a blank of what one row records at one step, with a leading axis of 1."""
        step = tf.nest.map_structure(
            lambda spec: tf.zeros(spec.shape, tf.as_dtype(spec.dtype)),
            step_specs(self._pool.spaces, num_rows=1),
        )
        step = step._replace(observation=self._agent.prepare(step.observation))
        dtypes = Decision(tf.int32, tf.float32, tf.int32, tf.int64)
        decision = Decision(*(tf.zeros([1], dtype) for dtype in dtypes))
        return Trajectory(self._agent.initial_state(1), step, decision)

    @staticmethod
    def _batch_spec(example: Trajectory, config: Config) -> Trajectory:
        def with_axes(nest: Nest, *axes: int) -> Nest:
            return tf.nest.map_structure(
                lambda part: tf.TensorSpec([*axes, *part.shape[1:]], part.dtype), nest
            )

        state, *step = example
        steps = with_axes(step, config.unroll_length + 1, config.batch_size)
        return Trajectory(with_axes(state, config.batch_size), *steps)
