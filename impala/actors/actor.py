"""The acting loop: a graph that infers actions for the workers that are ready, again and again.

One pass of the loop is a round. It has one Python callback, which sends the actions, stores the
steps, and receives the next. `Actor` runs the loop, `PolicyRows` does each policy's part of a
round, and `UnrollBuffer` collects the steps into batches.
"""

import collections
import contextlib
import dataclasses
import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from impala.actors.inference import Inference, ObservationReader, decision_specs, pack, unpack
from impala.networks.encoder import prepare
from impala.networks.graphs import GraphSettings, compile_step
from impala.networks.policy_network import PolicyNetwork
from impala.py_process import ArraySpec
from impala.py_process.ops import as_op
from impala.specs.packing import Packed, Packing
from impala.specs.trajectory import Array, Decision, Episode, Trajectory
from impala.workers.observation_store import FreeSlots
from impala.workers.pool import EnvironmentPool, Round
from impala.workers.step_buffer import RowOutputs, RowStatus

# The longest that the loop stays in its graph, so that its caller can stop it.
_PATIENCE_SECONDS = 0.25
# In lockstep, a worker that takes longer than this is not waited for, for so many rounds.
_LOCKSTEP_SECONDS, _ROUNDS_OUT_OF_STEP = 0.05, 50
_SEEDS_FOR_A_POLICY = 1024  # One for each of its players.
_IDLE, _CONTINUES, _STARTS, _RESTS = map(int, RowStatus)
Arrays = list[np.ndarray]


class ActorSettings(NamedTuple):
    unroll_length: int
    batch_size: int
    greedy: bool
    noise_correlation: float
    graphs: GraphSettings


@dataclasses.dataclass
class _Thread:
    """What the actor keeps for each thread that calls `act`."""

    run: Callable[[], object] = bool
    steps: Round | None = None  # Those that it is inferring for.
    deadline: float = 0.0
    waited_seconds: float = 0.0  # For workers. Op determinism forbids a clock in the graph.
    rounds_out_of_step: int = 0  # Still to go.
    error: BaseException | None = None


class Actor:
    """Plays every row of a pool, with its own copies of the policies.

    Args:
        networks: By policy, what `Inference` takes.
        seed: Keys the sampling of actions.
        is_test: Keeps no unrolls, draws independent noise, and obeys `settings.greedy`.
        num_threads: How many may be in `act` at once. They take turns among the devices.
        lockstep: A round waits a moment for all the workers, which gives one large batch.

    Attributes:
        rows: By policy. They may load weights, in a graph or not, while `act` runs.

    In a test or a deterministic run, workers take turns. Each row's steps then meet the same draws,
    in the same batches, whatever the timing.
    """

    def __init__(
        self,
        pool: EnvironmentPool,
        networks: Mapping[str, Mapping[str, Sequence[PolicyNetwork]]],
        settings: ActorSettings,
        seed: int,
        use_xla: bool = False,
        is_test: bool = False,
        num_threads: int = 1,
        lockstep: bool = False,
    ) -> None:
        self.pool, self.num_threads = pool, num_threads
        self._seed = seed
        self._greedy = is_test and settings.greedy
        self._in_order = is_test or settings.graphs.deterministic
        # Each thread takes a share of the workers, which leaves one more share stepping meanwhile.
        self._receive_size = -(-pool.num_workers // (num_threads + 1))
        self._lockstep = lockstep and not self._in_order
        if self._lockstep:
            self._receive_size = pool.num_workers
        self._rounds = tf.Variable(0, dtype=tf.int64)
        self._lock = threading.Lock()
        sizes = None if is_test else (settings.unroll_length, settings.batch_size)
        correlation = 0.0 if is_test else settings.noise_correlation
        self.rows = {
            policy: PolicyRows(pool, index, own, sizes, use_xla, correlation)
            for index, (policy, own) in enumerate(networks.items())
        }
        pool.begin(list(range(pool.num_workers)))
        self._threads = [_Thread() for _ in range(num_threads)]
        for index, thread in enumerate(self._threads):
            thread.run = compile_step(functools.partial(self._loop, index), settings.graphs)

    @property
    def environment_seconds(self) -> float:
        """The time that the first thread has spent waiting for workers."""
        return self._threads[0].waited_seconds

    def act(self, index: int = 0) -> list[Trajectory]:
        """Plays until a batch is complete or a moment has passed, and returns the new batches."""
        thread = self._threads[index]
        thread.deadline = time.monotonic() + _PATIENCE_SECONDS
        thread.run()
        if thread.error:
            raise thread.error
        with self._lock:
            return [batch for rows in self.rows.values() for batch in rows.take_batches()]

    @contextlib.contextmanager
    def independent_noise(self) -> Iterator[None]:
        """Meanwhile, actions are drawn as a test draws them."""
        for rows in self.rows.values():
            rows.correlates.assign(False)
        try:
            yield
        finally:
            for rows in self.rows.values():
                rows.correlates.assign(True)

    def take_episodes(self) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""
        with self._lock:
            episodes = list(self.pool.episodes)
            self.pool.episodes.clear()
        return episodes

    def named_state(self) -> dict[str, Any]:
        """Returns the variables and arrays that it goes on from. No thread may be in `act`."""
        state = {"rounds": self._rounds}
        for policy, rows in self.rows.items():
            state |= {f"{policy}/{name}": part for name, part in rows.named_state().items()}
        return state

    def _loop(self, index: int) -> None:
        specs = [spec for rows in self.rows.values() for spec in rows.received_specs]
        callback = functools.partial(self._exchange, self._threads[index], specs)

        def one_round(*received: tf.Tensor) -> list[tf.Tensor]:
            rounds, tensors, decided = self._rounds.assign_add(1), iter(received), []
            for policy, rows in enumerate(self.rows.values()):
                seed = self._seed_for(index * len(self.rows) + policy, rounds)
                own = [next(tensors) for _ in rows.received_specs]
                decided += rows.decide(own, seed, index, is_full=self._receive_size == 1)
            return list(as_op(callback, decided, specs, "step"))

        with tf.device("/CPU:0"):
            tf.while_loop(
                lambda record, *_: tf.shape(record)[0] > 0,
                one_round,
                list(as_op(callback, [], specs, "step")),
                parallel_iterations=1,
            )

    def _seed_for(self, stream: int, rounds: tf.Tensor) -> tf.Tensor | None:
        if self._greedy:
            return None
        key = tf.constant(self._seed + stream * _SEEDS_FOR_A_POLICY, tf.int64)
        return tf.cast(tf.stack([key, rounds]), tf.int32)  # XLA's sampler takes no other type.

    def _exchange(
        self, thread: _Thread, specs: Sequence[Any], decided: Sequence[np.ndarray]
    ) -> Arrays:
        """Finishes a round and returns the steps for the next, or no rows to end the loop."""
        has_batch = False
        try:
            if thread.steps:
                with self._lock:
                    has_batch = self._finish_round(thread.steps, iter(decided))
                thread.steps = None
            if not has_batch and (steps := self._receive(thread)):
                thread.steps = steps
                return [array for packed in steps.rows for array in (packed.record, *packed.apart)]
        except Exception as error:
            thread.error = error  # A graph would reduce it to text.
        return [np.zeros((0, *spec.shape[1:]), spec.dtype) for spec in specs]

    def _finish_round(self, steps: Round, decided: Iterator[np.ndarray]) -> bool:
        """Sends the actions, stores the steps, and returns whether a batch is complete."""
        actions: Arrays = []
        to_store = []
        for rows in self.rows.values():
            actions += [next(decided) for _ in range(rows.num_action_parts)]
            to_store.append([next(decided) for _ in range(rows.num_stored_arrays)])
        workers = steps.workers
        if self.pool.follows_test_plans:  # A worker whose rows have played all gets no more calls.
            plays = list(map(PolicyRows.are_in_play, self.rows.values(), steps.rows))
            goes_on = np.any([*plays, steps.events != b""], 0)
            workers, actions = workers[goes_on], [part[goes_on] for part in actions]
        self.pool.send(workers, actions)
        has_batch = False
        for rows, packed, arrays in zip(self.rows.values(), steps.rows, to_store, strict=True):
            has_batch |= rows.store(packed.record, arrays)
        self.pool.review(steps)
        return has_batch

    def _receive(self, thread: _Thread) -> Round | None:
        while (asked := time.monotonic()) < thread.deadline and not self.pool.has_played_plans():
            if self._lockstep and not thread.rounds_out_of_step:
                steps = self.pool.receive(self._receive_size, _LOCKSTEP_SECONDS, in_order=True)
                thread.rounds_out_of_step = 0 if len(steps.workers) else _ROUNDS_OUT_OF_STEP
            else:
                seconds = thread.deadline - asked
                steps = self.pool.receive(self._receive_size, seconds, self._in_order)
                thread.rounds_out_of_step = max(0, thread.rounds_out_of_step - 1)
            thread.waited_seconds += time.monotonic() - asked
            with self._lock:
                if not len(steps.workers):
                    self.pool.review(steps)
                    continue
                for rows, packed in zip(self.rows.values(), steps.rows, strict=True):
                    rows.assign_state_slots(packed.record)
            return steps
        return None


class PolicyRows:
    """One policy's rows in all workers: it picks their actions, and keeps their unrolls.

    Args:
        policy: The index of the policy in its run.
        sizes: The length of an unroll and the size of a batch, or None to keep no unrolls.

    Attributes:
        received_specs: Those of the arrays that `decide` takes: a record, and any texts.
    """

    def __init__(
        self,
        pool: EnvironmentPool,
        policy: int,
        networks: Mapping[str, Sequence[PolicyNetwork]],
        sizes: tuple[int, int] | None,
        use_xla: bool,
        noise_correlation: float,
    ) -> None:
        self._layout = layout = pool.layouts[policy]
        self._policy, self._store = policy, pool.stores[policy]
        self.networks = next(iter(networks.values()))
        self._live = [own[0] for own in networks.values()]
        self._version = tf.Variable(0, dtype=tf.int64)
        self._outputs = outputs = layout.packing()
        self._decided = Packing(decision_specs(layout.spaces.action))
        self._columns = outputs.columns()
        texts = outputs.allocate(0).apart
        self.received_specs = [ArraySpec([None, outputs.size], np.uint8)]
        self.received_specs += [ArraySpec([None], text.dtype) for text in texts]
        self.num_action_parts = len(tf.nest.flatten(outputs.specs.step.last_action))
        self.num_stored_arrays = 1 + len(texts) if sizes else 0
        self.read = ObservationReader(self._store, layout.spaces.observation)
        count = layout.total_rows or pool.num_workers * layout.rows
        has_memory = bool(sizes and tf.nest.flatten(self.networks[0].initial_state(1)))
        state_slots = 5 * count + 4 * sizes[1] if sizes and has_memory else 0
        self._inference = Inference(
            networks, layout, count, state_slots, self.read, use_xla, noise_correlation
        )
        self.correlates = self._inference.correlates
        self._unrolls = self._state_slots = None
        self._taken: list[weakref.ref] = []  # The records of the batches that have left.
        if sizes:
            self._unrolls = self._make_unroll_buffer(count, *sizes)
            pool.free_slots[policy].holders.append(self._held_observations)
        if has_memory:
            # Slot 0 takes the states that no unroll begins with.
            self._state_slots = FreeSlots(1, state_slots)
            self._state_slots.holders.append(self._held_states)
            self._newest_state_slots = np.zeros(count, np.int32)

    def load_weights(self, weights: Mapping[str, Array], version: Array) -> None:
        for network in self._live:
            network.load_weights(weights)
        self._version.assign(version)

    def named_state(self) -> dict[str, Any]:
        weights = {"version": self._version, **self.networks[0].named_weights()}
        parts = self._inference.variables() + (self._unrolls.arrays() if self._unrolls else [])
        if self._state_slots:
            parts.append(self._newest_state_slots)
        state = {f"weights/{name}": weight for name, weight in weights.items()}
        return state | {str(index): part for index, part in enumerate(parts)}

    def assign_state_slots(self, record: np.ndarray) -> None:
        """Tells `decide` where to keep the recurrent state of each row that begins an unroll."""
        if self._unrolls and self._state_slots:
            status, rows = record[:, self._columns.status], _integers(record, self._columns.row)
            is_step = (status == _CONTINUES) | (status == _STARTS)
            begins = is_step & self._unrolls.begin_unrolls(rows, status == _STARTS)
            slots = self._state_slots.take(int(np.count_nonzero(begins)))
            _integers(record, self._columns.state_slot)[begins] = slots
            self._newest_state_slots[rows[begins]] = slots

    def decide(
        self, received: Sequence[tf.Tensor], seed: tf.Tensor | None, thread: int, is_full: bool
    ) -> list[tf.Tensor]:
        """Returns the [workers, rows, ...] parts of the actions, and then the arrays for `store`.

        With `is_full` there is exactly one worker's rows, and ops are quicker for knowing that.
        """
        rows = self._layout.rows
        if is_full:
            # From `ensure_shape`, the graph optimiser would conclude that the loop never ends.
            received = [tf.reshape(array, [rows, *array.shape[1:]]) for array in received]
        outputs = self._prepare(Packed(received[0], tuple(received[1:])))
        version = self._version.read_value()
        draw, log_probability = self._inference.decide(outputs, seed, thread, version)
        actions = [
            tf.reshape(part, [-1, rows, *part.shape[1:]])
            for part in tf.nest.flatten(self.networks[0].actions.for_environment(draw))
        ]
        if not self._unrolls:
            return actions
        size = outputs.status.shape[0] or tf.shape(outputs.status)[0]
        policy, version = tf.fill([size], self._policy), tf.fill([size], version)
        decisions = pack(self._decided, Decision(draw, log_probability, policy, version))
        return [*actions, decisions, *self._outputs.pick_apart(outputs)]

    def are_in_play(self, packed: Packed) -> np.ndarray:
        """Returns [workers] bool: whether any of a worker's rows holds a step."""
        columns = tf.nest.flatten((self._columns.status, self._columns.player))
        return packed.record[:, columns].reshape(-1, self._layout.rows * len(columns)).any(1)

    def store(self, record: np.ndarray, arrays: Sequence[np.ndarray]) -> bool:
        """Adds one round to the unrolls, and returns whether a batch is complete."""
        if not self._unrolls:
            return False
        status, rows = record[:, self._columns.status], _integers(record, self._columns.row)
        fields, resting = [np.concatenate([record, arrays[0]], 1), *arrays[1:]], rows[:0]
        if np.count_nonzero(status != _CONTINUES):
            self._unrolls.restart(rows[status == _STARTS])
            resting, kept = rows[status == _RESTS], (status == _CONTINUES) | (status == _STARTS)
            rows, fields = rows[kept], [field[kept] for field in fields]
        self._unrolls.add(rows.astype(np.intp), fields)
        if len(resting):
            self._unrolls.flush(resting, self._columns.step.valid, self._columns.step.first)
        return bool(self._unrolls.batches)

    def take_batches(self) -> list[Trajectory]:
        """Their large observations are slots, for `read`. Those stay valid while a batch lives."""
        batches = []
        while self._unrolls and self._unrolls.batches:
            record, *texts = self._unrolls.batches.popleft()
            outputs = self._outputs.views(Packed(record, tuple(texts)))
            decisions = self._decided.views(Packed(record[..., self._outputs.size :], ()))
            state = self._inference.kept_states(outputs.state_slot[0])
            batches.append(Trajectory(state, outputs.step, decisions))
            if self._store.parts:
                self._taken = [
                    *(ref for ref in self._taken if ref() is not None),
                    weakref.ref(record),
                ]
        return batches

    def _prepare(self, packed: Packed) -> RowOutputs:
        outputs = unpack(self._outputs, packed)
        observation = prepare(outputs.step.observation, self._layout.spaces.observation)
        return outputs._replace(step=outputs.step._replace(observation=observation))

    def _make_unroll_buffer(self, rows: int, unroll_length: int, batch_size: int) -> "UnrollBuffer":
        blank = tf.nest.map_structure(tf.constant, self._outputs.allocate(1))
        word_ids = self._outputs.pick_apart(self._prepare(blank))
        record = np.zeros(self._outputs.size + self._decided.size, np.uint8)
        fields = [record, *(part.numpy()[0] for part in word_ids)]
        staggers = not self._layout.total_rows
        return UnrollBuffer(fields, rows, unroll_length, batch_size, staggers)

    def _held_observations(self) -> Iterator[np.ndarray]:
        assert self._unrolls is not None
        no_texts = (None,) * len(self._outputs.apart)
        for record in (*self._unrolls.records(), *(ref() for ref in self._taken)):
            if record is not None:
                outputs = self._outputs.views(Packed(record, no_texts))
                yield from self._store.slots_in(outputs.step.observation)

    def _held_states(self) -> Iterator[np.ndarray]:
        assert self._unrolls is not None
        yield self._newest_state_slots
        for record in self._unrolls.records():
            yield _integers(record[0], self._columns.state_slot)


def _integers(record: np.ndarray, column: int) -> np.ndarray:
    """Returns a view of the int32 field that starts at `column` of [rows, size] bytes."""
    return record[:, column : column + 4].view(np.int32)[:, 0]


class UnrollBuffer:
    """Collects steps into unrolls, and finished unrolls into batches.

    Every row has its own cursor, so rows may advance at different times.

    `fields` make up a step. Each is described by one example, without a leading axis.
    """

    def __init__(
        self,
        fields: Arrays,
        num_rows: int,
        unroll_length: int,
        batch_size: int,
        staggers: bool = True,
    ) -> None:
        self.batches: collections.deque[Arrays] = collections.deque()  # Fields are [T + 1, B, ...].
        self._examples = fields
        self._last = unroll_length
        self._batch_size = batch_size
        # Rows in step would finish many batches at once, and then all wait for the learner. So each
        # batch's worth of rows skips a few first steps, while its cursor is below zero.
        groups = -(-num_rows // batch_size)
        self._first_cursors = -(np.arange(num_rows) // batch_size * unroll_length // groups)
        self._first_cursors *= staggers
        self._cursors = self._first_cursors.copy()
        self._fields = self._allocate(num_rows)
        self._batch = self._allocate(batch_size)
        self._filled = np.zeros((), int)  # An array, so that it is restored like the others.

    def arrays(self) -> Arrays:
        """Returns all that changes, besides `batches`."""
        return [self._cursors, self._filled, *self._fields, *self._batch]

    def restart(self, rows: np.ndarray) -> None:
        """Drops these rows' partial unrolls."""
        self._cursors[rows] = self._first_cursors[rows]

    def begin_unrolls(self, rows: np.ndarray, restart: np.ndarray) -> np.ndarray:
        """Returns whether each row's next step, after any restart, is the first of an unroll."""
        cursors = np.where(restart, self._first_cursors[rows], self._cursors[rows])
        return (cursors == 0) | (cursors == self._last)

    def records(self) -> list[np.ndarray]:
        """Returns the first field of all that is here: unrolls in progress, and batches."""
        return [fields[0] for fields in (self._fields, self._batch, *self.batches)]

    def add(self, rows: np.ndarray, fields: Sequence[np.ndarray]) -> None:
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
            for part in self._batch:
                part[:, self._filled :] = part[:, :1]
            self._batch[0][:, self._filled :, [valid, first]] = False
            self._finish_batch()

    def _finish_batch(self) -> None:
        self.batches.append(self._batch)
        self._batch, self._filled[...] = self._allocate(self._batch_size), 0

    def _add_to_batches(self, rows: np.ndarray) -> None:
        while len(rows):
            room = self._batch_size - (filled := int(self._filled))
            taken, rows = rows[:room], rows[room:]
            places = slice(filled, filled + len(taken))
            for target, stored in zip(self._batch, self._fields, strict=True):
                target[:, places] = stored.take(taken, 1)
            self._filled[...] = places.stop
            if places.stop == self._batch_size:
                self._finish_batch()

    def _allocate(self, size: int) -> Arrays:
        return [np.zeros((self._last + 1, size, *one.shape), one.dtype) for one in self._examples]
