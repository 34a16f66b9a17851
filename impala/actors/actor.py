"""The acting loop: one graph that receives steps from workers, infers, and sends actions back.

A round is one pass of that loop, over the workers that are ready. `Actor` runs the loop,
`PolicyRows` does each policy's part of a round, and `UnrollBuffer` collects the steps into batches.
"""

import collections
import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from impala.actors import inference
from impala.actors.inference import DenseInference, SparseInference, decision_specs
from impala.networks.graphs import GraphSettings, compile_step
from impala.networks.policy_network import PolicyNetwork
from impala.py_process import Status
from impala.specs.packing import Packed, Packing
from impala.specs.trajectory import Array, Decision, Episode, Trajectory
from impala.workers.pool import EnvironmentPool
from impala.workers.step_buffer import RowLayout, RowOutputs, RowStatus

# The longest that the loop stays in its graph, so that its caller can stop it.
_PATIENCE_SECONDS = 0.25
_SEEDS_FOR_A_POLICY = 1024  # One for each of its players.
_IDLE, _CONTINUES, _STARTS, _RESTS = map(int, RowStatus)
Arrays = list[np.ndarray]


class ActorSettings(NamedTuple):
    unroll_length: int
    batch_size: int
    greedy: bool
    graphs: GraphSettings


class Actor:
    """Plays every row of a pool, with its own copies of the policies.

    Args:
        networks: By policy, what `PolicyRows` takes.
        seed: Keys the sampling of actions.
        use_xla: Compiles inference. XLA needs one shape, so padding is then inferred too.
        is_test: Keeps no unrolls, and obeys `settings.greedy`.

    Attributes:
        rows: By policy. They may load weights, in a graph or not, while `act` runs.

    In a test or a deterministic run, workers take turns. Each row's steps then meet the same draws,
    in the same batches, whatever the timing.
    """

    def __init__(
        self,
        pool: EnvironmentPool,
        networks: Mapping[str, Sequence[PolicyNetwork]],
        settings: ActorSettings,
        seed: int,
        use_xla: bool = False,
        is_test: bool = False,
    ) -> None:
        self.pool = pool
        self._seed = seed
        self._greedy = is_test and settings.greedy
        self._in_order = is_test or settings.graphs.deterministic
        self._error: BaseException | None = None
        self._deadline = 0.0
        workers = len(pool.group)
        # Taking half of the workers leaves the other half stepping meanwhile.
        self._receive_size = (workers + 1) // 2
        self._rounds = tf.Variable(0, dtype=tf.int64)
        sizes = None if is_test else (settings.unroll_length, settings.batch_size)
        self.rows = {
            policy: PolicyRows(pool.layouts[index], workers, index, own, sizes, use_xla)
            for index, (policy, own) in enumerate(networks.items())
        }
        pool.begin(list(range(workers)))
        self._run = compile_step(self._loop, settings.graphs)

    @property
    def environment_seconds(self) -> float:
        """The time spent waiting for workers. Op determinism forbids a clock in the graph."""
        return self.pool.group.waited_seconds

    def act(self) -> list[Trajectory]:
        """Plays until a batch is complete or a moment has passed, and returns the new batches."""
        self._deadline = time.monotonic() + _PATIENCE_SECONDS
        self._run()
        if self._error:
            raise self._error
        return [batch for rows in self.rows.values() for batch in rows.take_batches()]

    def take_episodes(self) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""
        episodes = list(self.pool.episodes)
        self.pool.episodes.clear()
        return episodes

    def _loop(self) -> None:
        tf.while_loop(lambda go_on: go_on, lambda _: [self._step()], [True], parallel_iterations=1)

    def _step(self) -> tf.Tensor:
        group = self.pool.group
        workers, status, output = group.receive(
            "step", self._receive_size, _PATIENCE_SECONDS, self._in_order
        )
        # A wait that ended with nothing is not a round.
        rounds = self._rounds.assign_add(tf.cast(workers[0] >= 0, tf.int64))
        arguments, shares = [], []
        to_store: list[tf.Tensor] = []
        for policy, (rows, packed) in enumerate(zip(self.rows.values(), output.rows, strict=True)):
            actions, arrays = rows.decide(packed, workers, self._seed_for(policy, rounds))
            arguments += actions
            shares.append(slice(len(to_store), len(to_store) + len(arrays)))
            to_store += arrays
        self._shares = shares
        count = tf.shape(arguments[0])[0]
        if (example := self.pool.step_argument(np.zeros(1, np.int32))) is not None:
            more = tf.numpy_function(self.pool.step_argument, [workers[:count]], tf.int32)
            arguments.append(tf.ensure_shape(more, [None, *example.shape[1:]]))
        # A worker that failed gets no action: `_record` replaces it, and starts the new one.
        goes_on = status == Status.OK.value
        if self.pool.follows_test_plans:  # Nor does one whose rows have played all their episodes.
            plays = list(map(PolicyRows.are_in_play, self.rows.values(), output.rows))
            goes_on &= tf.reduce_any([*plays, output.events != ""], 0)
        group.send("step", tf.where(goes_on, workers, -1)[:count], *arguments)
        results = [workers, status, output.events, *to_store]
        return tf.ensure_shape(tf.numpy_function(self._record, results, tf.bool), [])

    def _seed_for(self, policy: int, rounds: tf.Tensor) -> tf.Tensor | None:
        if self._greedy:
            return None
        key = tf.constant(self._seed + policy * _SEEDS_FOR_A_POLICY, tf.int64)
        return tf.cast(tf.stack([key, rounds]), tf.int32)  # XLA's sampler takes no other type.

    def _record(
        self, workers: np.ndarray, status: np.ndarray, events: np.ndarray, *arrays: np.ndarray
    ) -> bool:
        """Stores one round of steps, and returns whether the loop should go on."""
        try:
            self.pool.review(workers, status, events)
        except Exception as error:
            self._error = error  # A graph would reduce it to text.
            return False
        has_batch = False
        for rows, share in zip(self.rows.values(), self._shares, strict=True):
            has_batch |= rows.store(workers, arrays[share])
        return not has_batch and time.monotonic() < self._deadline


class PolicyRows:
    """One policy's rows in all workers: it picks their actions, and keeps their unrolls.

    Args:
        policy: The index of the policy in its run.
        networks: Built `for_acting`: the one in training, then any frozen opponents.
        sizes: The length of an unroll and the size of a batch, or None to keep no unrolls.
    """

    def __init__(
        self,
        layout: RowLayout,
        workers: int,
        policy: int,
        networks: Sequence[PolicyNetwork],
        sizes: tuple[int, int] | None,
        use_xla: bool,
    ) -> None:
        self.networks = networks
        self._policy = policy
        self._rows = rows = layout.rows
        self._row_ids = np.arange(workers * rows).reshape(workers, rows)
        self._version = tf.Variable(0, dtype=tf.int64)
        self._total_rows = layout.total_rows
        self._use_xla = use_xla and not layout.is_sparse
        self._inference = (
            SparseInference(networks, workers, layout)
            if layout.is_sparse
            else DenseInference(networks[0], workers, rows, use_xla)
        )
        self._blank_state = networks[0].initial_state(1)
        self._num_state_parts = len(tf.nest.flatten(self._blank_state))
        self._outputs = layout.packing()
        self._decided = Packing(decision_specs(layout.spaces.action), largest=math.inf)
        self._status_column = self._outputs.column_of(lambda outputs: outputs.status)
        self._row_column = self._outputs.column_of(lambda x: x.row) if layout.total_rows else 0
        self._unrolls = self._make_unroll_buffer(*sizes) if sizes else None

    def load_weights(self, weights: Mapping[str, Array], version: Array) -> None:
        self.networks[0].load_weights(weights)
        self._version.assign(version)

    def decide(
        self, packed: Packed, workers: tf.Tensor, seed: tf.Tensor | None
    ) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Returns the [workers, rows, ...] parts of the actions, and the arrays for `store`."""
        packed = self._as_rows(packed, workers)
        outputs = self._prepare(packed)
        # Otherwise the weights would be read before the wait, and be stale by its end.
        with tf.control_dependencies([workers] if tf.inside_function() else []):
            version = self._version.read_value()
            state, draw, log_probability = self._inference.decide(outputs, workers, seed)
        actions = [
            tf.reshape(part, [-1, self._rows, *part.shape[1:]])
            for part in tf.nest.flatten(self.networks[0].actions.for_environment(draw))
        ]
        if not self._unrolls:
            return actions, []
        size = outputs.status.shape[0] or tf.shape(outputs.status)[0]
        policy, version = tf.fill([size], self._policy), tf.fill([size], version)
        decision = Decision(draw, log_probability, policy, version)
        record = tf.concat([packed.record, *inference.pack(self._decided, decision)], 1)
        return actions, [*tf.nest.flatten(state), record, *self._outputs.pick_apart(outputs)]

    def are_in_play(self, packed: Packed) -> tf.Tensor:
        """Returns [workers] bool: whether any of a worker's rows holds a step."""
        record = tf.reshape(packed.record, [-1, self._outputs.size])
        status, _, player, _ = inference.unpack(self._outputs, packed._replace(record=record))
        flags = tf.stack(tf.nest.flatten((status, player)), 1) != 0
        return tf.reduce_any(tf.reshape(flags, [packed.record.shape[0], -1]), 1)

    def store(self, workers: np.ndarray, arrays: Sequence[np.ndarray]) -> bool:
        """Adds one round to the unrolls, and returns whether a batch is complete."""
        if not self._unrolls:
            return False
        parts = self._num_state_parts
        status = arrays[parts][:, self._status_column]
        rows: np.ndarray
        if self._total_rows:
            rows = arrays[parts][:, self._row_column : self._row_column + 4].view(np.int32)[:, 0]
        else:
            rows = self._row_ids.take(workers[: len(status) // self._rows], 0).ravel()
        resting = rows[:0]
        if np.count_nonzero(status != _CONTINUES):
            self._unrolls.restart(rows[status == _STARTS])
            resting, kept = rows[status == _RESTS], (status == _CONTINUES) | (status == _STARTS)
            rows, arrays = rows[kept], [array[kept] for array in arrays]
        self._unrolls.add(rows, arrays[parts:], arrays[:parts])
        if len(resting):
            valid = self._outputs.column_of(lambda outputs: outputs.step.valid)
            self._unrolls.flush(resting, valid, self._outputs.column_of(lambda s: s.step.first))
        return bool(self._unrolls.batches)

    def take_batches(self) -> list[Trajectory]:
        batches = []
        while self._unrolls and self._unrolls.batches:
            batches.append(self._as_trajectory(*self._unrolls.batches.popleft()))
        return batches

    def _as_rows(self, packed: Packed, workers: tf.Tensor) -> Packed:
        """Merges [workers, rows] into one axis, and cuts off the padding where that pays."""
        places = workers.shape[0]
        packed = tf.nest.map_structure(
            lambda part: tf.reshape(part, [places * self._rows, *part.shape[2:]]), packed
        )
        if self._use_xla or places == 1:
            return packed
        size = self._rows * tf.maximum(1, tf.math.count_nonzero(workers >= 0, dtype=tf.int32))
        return tf.nest.map_structure(lambda part: part[:size], packed)

    def _prepare(self, packed: Packed) -> RowOutputs:
        outputs = inference.unpack(self._outputs, packed)
        observation = self.networks[0].prepare(outputs.step.observation)
        return outputs._replace(step=outputs.step._replace(observation=observation))

    def _make_unroll_buffer(self, unroll_length: int, batch_size: int) -> "UnrollBuffer":
        blank = tf.nest.map_structure(tf.constant, self._outputs.allocate(1))
        apart = self._outputs.pick_apart(self._prepare(blank))
        record = np.zeros(self._outputs.size + self._decided.size, np.uint8)
        fields = [record, *(part.numpy()[0] for part in apart)]
        state = [part.numpy()[0] for part in tf.nest.flatten(self._blank_state)]
        count = self._total_rows or self._row_ids.size
        return UnrollBuffer(
            fields, state, count, unroll_length, batch_size, staggers=not self._total_rows
        )

    def _as_trajectory(self, state: list[np.ndarray], fields: list[np.ndarray]) -> Trajectory:
        record, *apart = fields
        return Trajectory(
            tf.nest.pack_sequence_as(self._blank_state, state),
            self._outputs.views(Packed(record, tuple(apart))).step,
            self._decided.views(Packed(record[..., self._outputs.size :], ())),
        )


class UnrollBuffer:
    """Collects steps into unrolls, and finished unrolls into batches.

    Every row has its own cursor, so rows may advance at different times.

    It works on flat lists of arrays: `fields` make up a step, and `state` is the recurrent state
    from before that step was read. Both are described by one example, without a leading axis.
    """

    def __init__(
        self,
        fields: Arrays,
        state: Arrays,
        num_rows: int,
        unroll_length: int,
        batch_size: int,
        staggers: bool = True,
    ) -> None:
        # Each is (state [B, ...], fields [T + 1, B, ...]).
        self.batches: collections.deque[tuple[Arrays, Arrays]] = collections.deque()
        self._examples = state, fields
        self._last = unroll_length
        self._batch_size = batch_size
        # Rows in step would finish many batches at once, and then all wait for the learner. So each
        # batch's worth of rows skips a few first steps, while its cursor is below zero.
        groups = -(-num_rows // batch_size)
        self._first_cursors = -(np.arange(num_rows) // batch_size * unroll_length // groups)
        self._first_cursors *= staggers
        self._cursors = self._first_cursors.copy()
        self._state, self._fields = self._allocate(num_rows)
        self._batch = self._allocate(batch_size)
        self._filled = 0

    def restart(self, rows: np.ndarray) -> None:
        """Drops these rows' partial unrolls."""
        self._cursors[rows] = self._first_cursors[rows]

    def add(
        self, rows: np.ndarray, fields: Sequence[np.ndarray], state: Sequence[np.ndarray]
    ) -> None:
        """Appends one step to each of `rows`. Every array has a leading axis of that length."""
        cursors = self._cursors[rows]
        places = np.maximum(cursors, 0)
        for stored, values in zip(self._fields, fields, strict=True):
            stored[places, rows] = values
        full = cursors == self._last
        if np.count_nonzero(full):
            finished = rows[full]
            self._add_to_batches(finished)
            # An unroll's last step is also the next one's first.
            for stored in self._fields:
                stored[0, finished] = stored[-1, finished]
            cursors[full] = 0
        if state and (begins := cursors == 0).any():
            for stored, values in zip(self._state, state, strict=True):
                stored[rows[begins]] = values[begins]
        self._cursors[rows] = cursors + 1

    def flush(self, rows: np.ndarray, valid: int, first: int) -> None:
        """Adds these rows' partial unrolls to the batch, padded with steps that are not valid.

        A row may go on afterwards, and what it has given is then not valid a second time. When no
        row has more to give, the batch is padded too. `valid` and `first` are columns of field 0.
        """
        flags = self._fields[0][:, :, valid]
        flags[np.arange(self._last + 1)[:, None] >= self._cursors] = False
        for row in rows[flags[1:, rows].any(0)].tolist():
            cursor = self._cursors[row]
            for stored in self._fields:
                stored[cursor:, row] = stored[cursor - 1, row]
            self._fields[0][cursor:, row, [valid, first]] = False
            self._add_to_batches(np.array([row]))
            flags[:, row] = False
        if self._filled and not flags[1:].any():
            state, fields = self._batch
            for part in (*state, *(part.swapaxes(0, 1) for part in fields)):
                part[self._filled :] = part[0]
            fields[0][:, self._filled :, [valid, first]] = False
            self._finish_batch()

    def _finish_batch(self) -> None:
        self.batches.append(self._batch)
        self._batch, self._filled = self._allocate(self._batch_size), 0

    def _add_to_batches(self, rows: np.ndarray) -> None:
        while len(rows):
            room = self._batch_size - self._filled
            taken, rows = rows[:room], rows[room:]
            places = slice(self._filled, self._filled + len(taken))
            # Rows usually finish side by side, and a slice saves a copy.
            source = slice(taken[0], taken[-1] + 1) if (np.diff(taken) == 1).all() else taken
            state, fields = self._batch
            for target, stored in zip(state, self._state, strict=True):
                target[places] = stored[source]
            for target, stored in zip(fields, self._fields, strict=True):
                target[:, places] = stored[:, source]
            self._filled = places.stop
            if self._filled == self._batch_size:
                self._finish_batch()

    def _allocate(self, size: int) -> tuple[Arrays, Arrays]:
        state, fields = self._examples
        return (
            [np.empty((size, *part.shape), part.dtype) for part in state],
            [np.empty((self._last + 1, size, *part.shape), part.dtype) for part in fields],
        )
