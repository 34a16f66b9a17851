"""Where a learner gets its batches: the interface, and the source that acts on this machine."""

import abc
import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from impala.actors.actor import Actor
from impala.actors.inference import ObservationReader, decision_specs
from impala.networks.architecture import NetworkSettings
from impala.networks.encoder import prepare
from impala.networks.lstm import LstmState
from impala.specs.trajectory import Array, Episode, Trajectory
from impala.workers.step_buffer import RowLayout

_POLL_SECONDS = 0.1


class ActorSeconds(NamedTuple):
    """The actor's time so far, by what it was waiting for. Every step passes through all three."""

    environments: float
    inference: float
    learner: float


class Delivery(NamedTuple):
    batch: Trajectory
    episodes: list[Episode]  # Those that ended while it was played.


class TrajectorySource(abc.ABC):
    """All that a learner knows of acting: batches and episodes come out, and weights go in.

    It acts while it is entered as a context.

    Attributes:
        batch_specs: By policy, the shapes and dtypes of the batches that `get` returns.
        between_batches: If set, acting and learning take turns. It is called when the source has
            finished a batch and the learner has finished the one before, while neither runs.
        waits_for_learner: Asks it to begin no batch while another waits for the learner.
        num_workers: The environment processes that it has started on this machine.
    """

    batch_specs: Mapping[str, Trajectory]
    between_batches: Callable[[], object] | None = None
    waits_for_learner = False
    num_workers = 0

    @abc.abstractmethod
    def __enter__(self) -> Self: ...

    @abc.abstractmethod
    def __exit__(self, *error: object) -> None: ...

    @abc.abstractmethod
    def get(self) -> Delivery | None:
        """Returns the next batch, or None after a moment without one. Raises if acting has failed.

        Calling it says that the learner is done with the last one.
        """

    @abc.abstractmethod
    def read(self, policy: str, batch: Trajectory) -> Trajectory:
        """Returns a batch with its large observations in place of their slots.

        In a graph, they are then not copied until the network needs them.
        """

    @abc.abstractmethod
    def set_weights(self, policy: str, weights: Mapping[str, Array], version: Array) -> None:
        """Has the actors use these from now on. It may be called inside a graph."""

    @abc.abstractmethod
    def set_level(self, level_id: int) -> None:
        """Has new episodes play this level. The source must have been started with one."""

    @abc.abstractmethod
    def set_calls(self, calls: Sequence[str]) -> None:
        """Takes all the run's calls of the environments' methods, and passes on the new ones."""

    @abc.abstractmethod
    def seconds(self) -> ActorSeconds: ...

    @abc.abstractmethod
    def restarts(self) -> int:
        """Returns how many environments and workers have been replaced after faults."""

    @abc.abstractmethod
    def scalars(self) -> dict[str, float]:
        """Returns values for the run's summaries."""


def batch_spec(
    layout: RowLayout, network: NetworkSettings, unroll_length: int, batch_size: int
) -> Trajectory:
    """Returns the `tf.TensorSpec`s of a policy's batches, which follow from its spaces."""
    packing, spaces = layout.packing(), layout.spaces
    step = tf.nest.map_structure(tf.constant, packing.views(packing.allocate(1)).step)
    step = step._replace(observation=prepare(step.observation, spaces.observation))

    def over_time(shape: Sequence[int], dtype: Any) -> tf.TensorSpec:
        return tf.TensorSpec([unroll_length + 1, batch_size, *shape], dtype)

    memory = tf.TensorSpec([batch_size, network.core_size])
    return Trajectory(
        LstmState(memory, memory) if network.core == "lstm" else (),
        tf.nest.map_structure(lambda part: over_time(part.shape[1:], part.dtype), step),
        tf.nest.map_structure(lambda x: over_time(x.shape, x.dtype), decision_specs(spaces.action)),
    )


class Staging:
    """Brings a source's batches to the learner's device.

    On the CPU, the update reads large observations where workers wrote them. For any other device,
    `stage` reads and copies them beforehand, which overlaps with the update that is running.

    Attributes:
        specs: Those of staged batches.
    """

    def __init__(
        self,
        readers: Mapping[str, ObservationReader],
        specs: Mapping[str, Trajectory],
        device: str,
    ) -> None:
        self._readers, self.specs = readers, dict(specs)
        self._device, self._graphs = device, {}
        for policy, spec in specs.items() if not device.endswith("CPU:0") else ():
            copy = functools.partial(self._copy, readers[policy], device)
            graph = tf.function(copy, autograph=False).get_concrete_function(spec)
            self._graphs[policy] = graph
            self.specs[policy] = tf.nest.map_structure(
                tf.TensorSpec.from_tensor, graph.structured_outputs
            )

    def stage(self, policy: str, batch: Trajectory) -> Trajectory:
        if not self._graphs:
            return batch
        with tf.device("/CPU:0"):
            tensors = tf.nest.map_structure(tf.convert_to_tensor, batch)
        with tf.device(self._device):
            staged = self._graphs[policy](tensors)
        # The learner reads this on the host, to know which policy's batch it is.
        return staged._replace(decisions=staged.decisions._replace(policy=batch.decisions.policy))

    def read(self, policy: str, batch: Trajectory) -> Trajectory:
        return batch if self._graphs else batch._replace(steps=self._readers[policy](batch.steps))

    @staticmethod
    def _copy(read: ObservationReader, device: str, batch: Trajectory) -> Trajectory:
        with tf.device(device):
            return tf.nest.map_structure(tf.identity, batch._replace(steps=read(batch.steps)))


def policy_of(batch: Trajectory, policies: Collection[str]) -> str:
    names = list(policies)
    return names[np.asarray(batch.decisions.policy).item(0) if len(names) > 1 else 0]


class LocalSource(TrajectorySource):
    """Runs an actor in threads beside the learner. A full queue makes them wait.

    Args:
        device: The learner's.
        concurrent: If false there is no thread: `get` does the acting, for debugging.
    """

    def __init__(
        self,
        actor: Actor,
        batch_specs: Mapping[str, Trajectory],
        device: str = "/CPU:0",
        concurrent: bool = True,
    ) -> None:
        readers = {policy: rows.read for policy, rows in actor.rows.items()}
        self._staging = Staging(readers, batch_specs, device)
        self.actor, self.batch_specs = actor, self._staging.specs
        self.num_workers = actor.pool.num_workers
        # One waiting batch keeps the learner busy; more would only add policy lag.
        self._queue: queue.Queue[tuple[int, Delivery]] = queue.Queue(maxsize=int(concurrent))
        self._waiting: dict[int, Delivery] = {}  # By id, as played, until `get` returns them.
        self._restored: list[Delivery] = []
        # A thread holds its lock while it changes the actor, and takes it only past the gate.
        self._gate, self._locks = (
            threading.Lock(),
            [threading.Lock() for _ in range(actor.num_threads)],
        )
        self._turn = threading.Semaphore(1)
        self._is_learning = False
        self._stop = threading.Event()
        self._error: BaseException | None = None
        self._threads = [
            threading.Thread(target=self._work, args=[index], name="actor", daemon=True)
            for index in range(actor.num_threads if concurrent else 0)
        ]
        self._seconds = ActorSeconds(0.0, 0.0, 0.0)

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            with contextlib.suppress(queue.Empty):
                self._queue.get_nowait()  # Wakes a thread that waits for room.
            thread.join()

    def get(self) -> Delivery | None:
        if self._is_learning:
            self._is_learning = False
            self._turn.release()
        if not self._threads and self._queue.empty():
            self._act(0)
        if self._error:
            raise self._error
        with contextlib.suppress(queue.Empty):
            key, delivery = self._queue.get(timeout=_POLL_SECONDS)
            del self._waiting[key]
            self._is_learning = True
            return delivery
        return None

    @contextlib.contextmanager
    def paused(self) -> Iterator[list[Delivery] | None]:
        """Holds the actor between rounds. Yields waiting deliveries, or None after a failure."""
        with self._gate, contextlib.ExitStack() as locks:
            for lock in self._locks:
                locks.enter_context(lock)
            yield None if self._error else list(self._waiting.values())

    def deliver_first(self, delivery: Delivery) -> None:
        """Takes one that an earlier start had played, before it is entered."""
        self._restored.append(delivery)
        self._waiting[id(delivery)] = delivery

    def read(self, policy: str, batch: Trajectory) -> Trajectory:
        return self._staging.read(policy, batch)

    def set_weights(self, policy: str, weights: Mapping[str, Array], version: Array) -> None:
        self.actor.rows[policy].load_weights(weights, version)

    def set_level(self, level_id: int) -> None:
        self.actor.pool.level_id = level_id

    def set_calls(self, calls: Sequence[str]) -> None:
        self.actor.pool.calls.catch_up(calls)

    def seconds(self) -> ActorSeconds:
        return self._seconds

    def restarts(self) -> int:
        return self.actor.pool.restarts

    def scalars(self) -> dict[str, float]:
        return self.actor.pool.scalars()

    def _work(self, thread: int) -> None:
        try:
            while not self._stop.is_set():
                self._act(thread)
        except BaseException as error:
            self._error = self._error or error

    def _act(self, thread: int) -> None:
        if self._restored and not thread:
            played, self._restored = self._restored, []
        else:
            played = self._play(thread)
        while played:
            key, (batch, episodes) = id(played[0]), played.pop(0)
            batch = self._staging.stage(policy_of(batch, self.batch_specs), batch)
            self._put(key, Delivery(batch, episodes), thread)

    def _play(self, thread: int) -> list[Delivery]:
        with self._gate:
            self._locks[thread].acquire()
        try:
            batches = self.actor.act(thread) if thread else self._act_and_time()
            played = [Delivery(batch, self.actor.take_episodes()) for batch in batches]
            self._waiting.update({id(delivery): delivery for delivery in played})
            return played
        except BaseException as error:
            self._error = self._error or error  # Before a pause can find half a round.
            raise
        finally:
            self._locks[thread].release()

    def _act_and_time(self) -> list[Trajectory]:
        """All threads spend their time alike, so the first stands for them."""
        started, waited_before = time.monotonic(), self.actor.environment_seconds
        self._count_wait_for_learner()
        batches = self.actor.act()
        waited = self.actor.environment_seconds - waited_before
        environments, inference, learner = self._seconds
        self._started = time.monotonic()
        busy = max(0.0, self._started - started - waited)
        self._seconds = ActorSeconds(environments + waited, inference + busy, learner)
        return batches

    def _put(self, key: int, delivery: Delivery, thread: int) -> None:
        takes_turns = self._threads and (self.between_batches or self.waits_for_learner)
        while takes_turns and not self._stop.is_set():
            if self._turn.acquire(timeout=_POLL_SECONDS):
                if self.between_batches:
                    with self._locks[thread]:
                        self.between_batches()
                break
            if not thread:
                self._count_wait_for_learner()
        while not self._stop.is_set():
            with contextlib.suppress(queue.Full):
                return self._queue.put((key, delivery), timeout=_POLL_SECONDS)
            if not thread:
                self._count_wait_for_learner()

    def _count_wait_for_learner(self) -> None:
        before, self._started = self._started, time.monotonic()
        learner = self._seconds.learner + self._started - before
        self._seconds = self._seconds._replace(learner=learner)
