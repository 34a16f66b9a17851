"""The learner's end of a fleet: it joins the groups' unrolls into batches, and sends weights."""

import contextlib
import json
import logging
import math
import queue
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Self

import numpy as np
import ray
import tensorflow as tf
import tree

from impala.actors.inference import ObservationReader
from impala.actors.source import ActorSeconds, Delivery, Staging, TrajectorySource
from impala.distributed import serialization
from impala.distributed.hub import POLL_SECONDS, SILENCE_SECONDS, Message
from impala.distributed.nodes import Nodes
from impala.errors import RunError
from impala.specs.trajectory import Array, Episode, Trajectory, Weights
from impala.workers.observation_store import FreeSlots, ObservationStore, capacity_for
from impala.workers.step_buffer import RowLayout

logger = logging.getLogger("impala")

_REMINDER_SECONDS = 60.0
_UNPACKING_THREADS = 4  # Decompressing and copying frames do not hold the interpreter's lock.
_REST_AFTER_PUBLISHING = 4  # Times as long as it took, lest quick updates spend a core on it.


class FleetSource(TrajectorySource):
    """Takes unrolls from the hub in one thread, and publishes weights there in another.

    Args:
        nodes: Keeps the groups running, unless the user starts them.
        max_lag: Unrolls whose weights are more updates behind are dropped.
    """

    def __init__(
        self,
        hub: Any,
        nodes: Nodes | None,
        layouts: Sequence[RowLayout],
        batch_specs: Mapping[str, Trajectory],
        episode_type: type[Episode],
        device: str,
        max_lag: int,
    ) -> None:
        self._policies = {
            policy: _Intake(layout, spec, max_lag)
            for layout, (policy, spec) in zip(layouts, batch_specs.items(), strict=True)
        }
        readers = {policy: own.read for policy, own in self._policies.items()}
        self._staging = Staging(readers, batch_specs, device)
        self.batch_specs = self._staging.specs
        self._hub, self._nodes, self._episode_type = hub, nodes, episode_type
        self._variables: dict[str, tuple[Mapping[str, Array], Array]] = {}
        self._versions = dict.fromkeys(batch_specs, 0)
        self._published: dict[str, int] = {}
        self._restarts = 0
        self._level_id: int | None = None
        self._calls: Sequence[str] = ()
        self._queue: queue.Queue[Delivery] = queue.Queue(maxsize=1)
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor(2, "fleet")
        self._unpackers = ThreadPoolExecutor(_UNPACKING_THREADS, "unpack")
        self._publishing: Future | None = None
        self._episodes: list[Episode] = []
        self._groups: set[str] = set()
        self._reminded = -_REMINDER_SECONDS
        self._seconds = np.zeros(len(ActorSeconds._fields))
        self._asked = math.inf  # When the call of Ray began that this waits for.
        self._bytes = self._steps = 0
        self._unpacking_seconds = 0.0

    def __enter__(self) -> Self:
        self._read_versions()
        self._taking = self._threads.submit(self._keep_taking)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        # If Ray has died they are stuck in it, and it ends the process soon: saving comes first.
        wait(filter(None, (self._taking, self._publishing)), timeout=4 * POLL_SECONDS)
        self._threads.shutdown(wait=False)
        self._unpackers.shutdown(wait=False)

    def read(self, policy: str, batch: Trajectory) -> Trajectory:
        return self._staging.read(policy, batch)

    def set_weights(self, policy: str, weights: Mapping[str, Array], version: Array) -> None:
        """Keeps the variables themselves. `get` reads them, when the last copy has been sent."""
        self._variables[policy] = weights, version

    def set_level(self, level_id: int) -> None:
        self._level_id = level_id

    def set_calls(self, calls: Sequence[str]) -> None:
        self._calls = calls

    def get(self) -> Delivery | None:
        try:
            for work in filter(None, (self._taking, self._publishing)):
                if work.done():
                    work.result()
            if time.monotonic() - self._asked > SILENCE_SECONDS:
                raise TimeoutError("It does not answer.")
        except (ray.exceptions.RayError, TimeoutError) as error:
            raise RunError(f"The Ray cluster is lost. Run again to resume. {error}") from None
        self._read_versions()
        is_free = self._publishing is None or self._publishing.done()
        if is_free and self._published != self._versions:
            self._published = dict(self._versions)
            weights = {
                policy: {name: variable.numpy() for name, variable in own.items()}
                for policy, (own, _) in self._variables.items()
            }
            self._publishing = self._threads.submit(self._publish, weights, self._published)
        with contextlib.suppress(queue.Empty):
            return self._queue.get(timeout=POLL_SECONDS / 5)
        return None

    def seconds(self) -> ActorSeconds:
        return ActorSeconds(*self._seconds.tolist())

    def restarts(self) -> int:
        return self._restarts

    def scalars(self) -> dict[str, float]:
        steps = max(self._steps, 1)
        return {
            "fleet/groups": len(self._groups),
            "fleet/dropped_unrolls": sum(own.batcher.dropped for own in self._policies.values()),
            "fleet/bytes_per_step": self._bytes / steps,
            "fleet/intake_steps_per_cpu_second": steps / (self._unpacking_seconds or 1),
        }

    def _read_versions(self) -> None:
        self._versions = {policy: int(own.numpy()) for policy, (_, own) in self._variables.items()}

    def _publish(self, weights: Weights, versions: Mapping[str, int]) -> None:
        started = time.thread_time()
        # In a list, the reference passes through the hub and the bytes do not.
        news = {
            "weights": [ray.put(serialization.pack_weights(weights, versions))],
            "level_id": self._level_id,
            "calls": list(self._calls),
        }
        ray.get(self._hub.publish.remote(news), timeout=SILENCE_SECONDS)
        self._stop.wait(_REST_AFTER_PUBLISHING * (time.thread_time() - started))

    def _keep_taking(self) -> None:
        hub_seconds = 0.0
        while not self._stop.is_set():
            self._asked = time.monotonic()
            if self._nodes:
                self._nodes.supervise()
            started = time.thread_time()
            taken: Message = ray.get(self._hub.take.remote(), timeout=SILENCE_SECONDS)
            self._asked = math.inf
            self._announce(set(taken["groups"]), taken["notices"])
            messages = taken["messages"]
            for start in range(0, len(messages), _UNPACKING_THREADS):
                some = messages[start : start + _UNPACKING_THREADS]
                for message, opened in zip(
                    some, self._unpackers.map(self._unpack, some), strict=True
                ):
                    self._deliver(message, *opened)
            if taken["messages"]:
                in_hub = taken["cpu_seconds"] - (hub_seconds or taken["cpu_seconds"])
                self._unpacking_seconds += time.thread_time() - started + in_hub
            hub_seconds = taken["cpu_seconds"]

    def _announce(self, groups: set[str], notices: list[str]) -> None:
        for notice in notices:
            logger.warning("%s", notice)
        for name in sorted(groups ^ self._groups):
            logger.info("%s has %s.", name, "joined" if name in groups else "left")
            self._reminded = -_REMINDER_SECONDS
        self._groups = groups
        if not groups and time.monotonic() - self._reminded >= _REMINDER_SECONDS:
            self._reminded = time.monotonic()
            logger.info("No actors are connected. Waiting for some.")

    def _unpack(self, message: Message) -> tuple[str, Trajectory, float]:
        started = time.thread_time()
        policy, intake = list(self._policies.items())[message["policy"]]
        return policy, intake.unpack(message["arrays"]), time.thread_time() - started

    def _deliver(self, message: Message, policy: str, unrolls: Trajectory, seconds: float) -> None:
        self._unpacking_seconds += seconds
        self._episodes += [
            self._episode_type(*fields) for fields in json.loads(message["episodes"])
        ]
        self._restarts += message["restarts"]
        self._seconds = self._seconds + message["seconds"]
        self._bytes += sum(len(data) for *_, data in message["arrays"])
        self._steps += unrolls.steps.valid[1:].size
        for batch in self._policies[policy].add(unrolls, self._versions[policy]):
            delivery, self._episodes = (
                Delivery(self._staging.stage(policy, batch), self._episodes),
                [],
            )
            while not self._stop.is_set():
                with contextlib.suppress(queue.Full):
                    self._queue.put(delivery, timeout=POLL_SECONDS)
                    break


class _Intake:
    """One policy's arriving unrolls. Their frames go into a store, as those of local workers do."""

    def __init__(self, layout: RowLayout, spec: Trajectory, max_lag: int) -> None:
        length, width = spec.steps.valid.shape
        self._spec, self.batcher = spec, Batcher(width, max_lag)
        self._dtypes = [np.dtype(part.dtype.as_numpy_dtype) for part in tf.nest.flatten(spec)]
        self._store = ObservationStore(layout.stored_parts(), capacity_for(0, length, 2 * width))
        self.read = ObservationReader(self._store, layout.spaces.observation)
        self._free_slots = FreeSlots(0, self._store.capacity)
        self._free_slots.holders.append(self._held_slots)
        self._held: list[weakref.ref] = []
        self._lock = threading.Lock()

    def unpack(self, packed: Sequence[serialization.Serialized]) -> Trajectory:
        arrays = list(map(serialization.unpack, packed, self._dtypes))
        unrolls = tf.nest.pack_sequence_as(self._spec, arrays)
        if frames := packed[len(arrays) :]:
            with self._lock:
                slots = self._free_slots.take(frames[0][0][0])
                unrolls = self._hold(serialization.with_slots(self._store, unrolls, slots.take))
            for stored, own in zip(self._store.memory.arrays, frames, strict=True):
                stored[slots] = serialization.unpack(own, stored.dtype)
        return unrolls

    def add(self, unrolls: Trajectory, updates: int) -> list[Trajectory]:
        with self._lock:
            return list(map(self._hold, self.batcher.add(unrolls, updates)))

    def _hold(self, unrolls: Trajectory) -> Trajectory:
        """Keeps their slots from reuse for as long as they live."""
        self._held = [ref for ref in self._held if ref() is not None]
        self._held += map(weakref.ref, self._store.slots_in(unrolls.steps.observation))
        return unrolls

    def _held_slots(self) -> Iterator[np.ndarray]:
        yield from (slots for ref in self._held if (slots := ref()) is not None)
        for piece in self.batcher.pieces:
            yield from self._store.slots_in(piece.steps.observation)


class Batcher:
    """Joins the unrolls of many groups into one policy's batches."""

    def __init__(self, batch_size: int, max_lag: int) -> None:
        self.dropped = 0
        self._size, self._max_lag = batch_size, max_lag
        self.pieces: list[Trajectory] = []

    def add(self, unrolls: Trajectory, updates: int) -> Iterator[Trajectory]:
        """Drops the unrolls whose weights are, on average, too many `updates` behind."""
        is_fresh = updates - unrolls.decisions.version.mean(0) <= self._max_lag
        self.dropped += int(np.count_nonzero(~is_fresh))
        unrolls = unrolls if is_fresh.all() else _columns(unrolls, is_fresh)
        while _width(unrolls):
            room = self._size - sum(map(_width, self.pieces))
            self.pieces.append(_columns(unrolls, slice(room)))
            if _width(unrolls) >= room:
                pieces, self.pieces = self.pieces, []
                yield _join(pieces)
            unrolls = _columns(unrolls, slice(room, None))


def _width(unrolls: Trajectory) -> int:
    return unrolls.steps.valid.shape[1]


def _columns(unrolls: Trajectory, which: slice | np.ndarray) -> Trajectory:
    state = tree.map_structure(lambda part: part[which], unrolls.initial_state)
    return Trajectory(state, *tree.map_structure(lambda part: part[:, which], unrolls[1:]))


def _join(pieces: list[Trajectory]) -> Trajectory:
    if len(pieces) == 1:
        return pieces[0]
    state = tree.map_structure(lambda *parts: np.concatenate(parts), *(p[0] for p in pieces))
    rest = tree.map_structure(lambda *parts: np.concatenate(parts, 1), *(p[1:] for p in pieces))
    return Trajectory(state, *rest)
