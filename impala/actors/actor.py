"""The acting loop: one graph that receives observations, infers, and sends actions back."""

import math
import time
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from impala.actors import records
from impala.actors.unrolls import UnrollBuffer
from impala.config import Config
from impala.environments.host import RowStatus, Shown, shown_packing
from impala.environments.pool import EnvironmentPool, Episode
from impala.graphs import compile_step
from impala.networks.agent import Agent
from impala.packing import Packed, Packing
from impala.py_process import ArraySpec, Status
from impala.trajectory import Array, Decision, Nest, Step, Trajectory

# The longest that the loop stays in its graph, so that its caller can stop it.
_PATIENCE_SECONDS = 0.25
_CONTINUES = RowStatus.CONTINUES.value


class Actor:
    """Plays every row of a pool with its own copy of the policy.

    Args:
        agent: Built `for_acting`; `load_weights` keeps it up to date.
        seed: Keys the sampling of actions.
        use_xla: Compiles inference. XLA needs one shape, so padding is then inferred too.
        is_test: Keeps no unrolls, and obeys `config.greedy`.

    In a test or a deterministic run, workers take turns. Each row's steps then meet the same draws,
    in the same batches, whatever the timing.
    """

    def __init__(
        self,
        pool: EnvironmentPool,
        agent: Agent,
        config: Config,
        seed: int,
        use_xla: bool = False,
        is_test: bool = False,
    ) -> None:
        self.environment_seconds = 0.0  # Spent waiting for a worker.
        self._pool = pool
        self._agent = agent
        self._seed = seed
        self._use_xla = use_xla
        self._greedy = is_test and config.greedy
        self._in_order = is_test or config.deterministic
        self._error: BaseException | None = None
        self._deadline = 0.0
        workers, rows = len(pool.group), pool.rows_per_worker
        # Taking half of the workers leaves the other half stepping meanwhile.
        self._receive_size = (workers + 1) // 2
        self._row_ids = np.arange(workers * rows).reshape(workers, rows)
        self._version = tf.Variable(0, dtype=tf.int64)
        self._rounds = tf.Variable(0, dtype=tf.int64)
        # The last place belongs to no worker; padding reads and writes it.
        self._states = tf.nest.map_structure(
            lambda part: tf.Variable(tf.reshape(part, [workers + 1, rows, *part.shape[1:]])),
            agent.initial_state((workers + 1) * rows),
        )
        self._num_state_parts = len(tf.nest.flatten(self._states))
        self._infer = tf.function(agent.act, jit_compile=True) if use_xla else agent.act

        self._shown = shown_packing(pool.spaces)
        self._decided = _decision_packing(agent)
        self._status_column = self._shown.slots[0].start
        self._unrolls = None if is_test else self._make_unroll_buffer(config)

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
            batches.append(self._as_trajectory(*self._unrolls.batches.popleft()))
        return batches

    def take_episodes(self) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""
        episodes = list(self._pool.episodes)
        self._pool.episodes.clear()
        return episodes

    def _loop(self) -> None:
        tf.while_loop(lambda go_on: go_on, lambda _: [self._step()], [True], parallel_iterations=1)

    def _step(self) -> tf.Tensor:
        group, rows = self._pool.group, self._pool.rows_per_worker
        asked = tf.timestamp()
        workers, status, output = group.receive(
            "step", self._receive_size, _PATIENCE_SECONDS, self._in_order
        )
        waited = tf.timestamp() - asked
        packed = self._as_rows(output.shown, workers)
        shown = self._prepare(packed)
        # Otherwise the weights would be read before the wait, and be stale by its end.
        with tf.control_dependencies([workers] if tf.inside_function() else []):
            state, decision = self._decide(shown.step, workers)
        actions = [
            tf.reshape(part, [-1, rows, *part.shape[1:]])
            for part in tf.nest.flatten(self._agent.actions.for_environment(decision.action))
        ]
        # A worker that failed gets no action: `_record` replaces it, and starts the new one.
        goes_on = status == Status.OK.value
        if not self._unrolls:  # Nor does one whose rows have played all their test episodes.
            plays = output.shown.record[..., self._status_column] != RowStatus.IDLE.value
            goes_on &= tf.reduce_any(plays, 1) | (output.events != "")
        group.send("step", tf.where(goes_on, workers, -1)[: tf.shape(actions[0])[0]], *actions)
        arguments = [waited, workers, status, output.events]
        if self._unrolls:
            record = tf.concat([packed.record, *records.pack(self._decided, decision)], 1)
            arguments += [*tf.nest.flatten(state), record, *self._shown.pick_apart(shown)]
        return tf.ensure_shape(tf.numpy_function(self._record, arguments, tf.bool), [])

    def _as_rows(self, packed: Packed, workers: tf.Tensor) -> Packed:
        """Merges [workers, rows] into one axis, and cuts off the padding where that pays."""
        rows = self._pool.rows_per_worker
        packed = tf.nest.map_structure(
            lambda part: tf.reshape(part, [self._receive_size * rows, *part.shape[2:]]), packed
        )
        if self._use_xla or self._receive_size == 1:
            return packed
        size = rows * tf.maximum(1, tf.math.count_nonzero(workers >= 0, dtype=tf.int32))
        return tf.nest.map_structure(lambda part: part[:size], packed)

    def _prepare(self, packed: Packed) -> Shown:
        status, step = records.unpack(self._shown, packed)
        return Shown(status, step._replace(observation=self._agent.prepare(step.observation)))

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
        # A wait that ended with nothing is not a round.
        rounds = self._rounds.assign_add(tf.cast(workers[0] >= 0, tf.int64))
        seed = tf.stack([tf.constant(self._seed, tf.int64), rounds])
        seed = tf.cast(seed, tf.int32)  # XLA's sampler takes no other type.
        action, log_probability, next_state = self._infer(
            step, state, None if self._greedy else seed
        )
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
            parts = self._num_state_parts
            row_status = arrays[parts][:, self._status_column]
            count = len(row_status) // self._pool.rows_per_worker
            rows = self._row_ids.take(workers[:count], 0).ravel()
            if np.count_nonzero(row_status != _CONTINUES):
                self._unrolls.restart(rows[row_status == RowStatus.STARTS])
                shown = row_status != RowStatus.IDLE
                rows, arrays = rows[shown], tuple(array[shown] for array in arrays)
            self._unrolls.add(rows, arrays[parts:], arrays[:parts])
            if self._unrolls.batches:
                return False
        return time.monotonic() < self._deadline

    def _make_unroll_buffer(self, config: Config) -> UnrollBuffer:
        blank = tf.nest.map_structure(tf.constant, self._shown.allocate(1))
        apart = self._shown.pick_apart(self._prepare(blank))
        record = np.zeros(self._shown.size + self._decided.size, np.uint8)
        fields = [record, *(part.numpy()[0] for part in apart)]
        state = [part.numpy()[0] for part in tf.nest.flatten(self._agent.initial_state(1))]
        sizes = config.unroll_length, config.batch_size
        unrolls = UnrollBuffer(fields, state, self._row_ids.size, *sizes)
        self.batch_spec = tf.nest.map_structure(
            lambda part: tf.TensorSpec(part.shape, tf.as_dtype(part.dtype)),
            self._as_trajectory(*unrolls.allocate(config.batch_size)),
        )
        return unrolls

    def _as_trajectory(self, state: list[np.ndarray], fields: list[np.ndarray]) -> Trajectory:
        record, *apart = fields
        return Trajectory(
            tf.nest.pack_sequence_as(self._states, state),
            self._shown.views(Packed(record, tuple(apart))).step,
            self._decided.views(Packed(record[..., self._shown.size :], ())),
        )


def _decision_packing(agent: Agent) -> Packing:
    draw = tf.nest.map_structure(
        lambda spec: ArraySpec(spec.shape, spec.dtype.as_numpy_dtype), agent.actions.draw_specs()
    )
    scalars = (ArraySpec([], dtype) for dtype in (np.float32, np.int32, np.int64))
    return Packing(Decision(draw, *scalars), largest=math.inf)
