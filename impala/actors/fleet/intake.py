"""The learner's end: it stands where a `Feed` would, and publishes weights."""

import collections
import contextlib
import json
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import ray
import tensorflow as tf

from impala.actors.feed import ActorSeconds, Delivery, on_device
from impala.actors.fleet import parcels
from impala.actors.fleet.batches import Batcher
from impala.actors.fleet.hub import POLL_SECONDS, SILENCE_SECONDS, Message
from impala.actors.guide import Weights
from impala.config import Config
from impala.environments.pool import Episode
from impala.errors import RunError
from impala.trajectory import Trajectory

logger = logging.getLogger("impala")

_REMINDER_SECONDS = 60.0
_REST_AFTER_PUBLISHING = 4  # Times as long as it took, lest quick updates spend a core on it.


class Intake:
    """Call `serve` before entering.

    Args:
        supervise: Is called now and then, on the intake's thread.
    """

    def __init__(self, hub: Any, config: Config, supervise: Callable[[], None]) -> None:
        self.restarts = 0
        self.metrics: collections.deque = collections.deque()  # Only remote simulators send any.
        self._hub, self._config, self._supervise = hub, config, supervise
        self._order: int | None = None
        self._queue: queue.Queue[Delivery] = queue.Queue(maxsize=1)
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor(2, "fleet")
        self._publishing: Future | None = None
        self._episodes: list[Episode] = []
        self._groups: set[str] = set()
        self._reminded = -_REMINDER_SECONDS
        self._seconds = np.zeros(len(ActorSeconds._fields))
        self._asked = math.inf  # When the call of Ray began that the intake waits for.
        self._bytes = self._steps = 0
        self._unpacking_seconds = 0.0

    def serve(
        self,
        specs: Mapping[str, Trajectory],
        device: str,
        weights: Callable[[], Weights],
        versions: Mapping[str, int],
    ) -> None:
        """`versions` has each policy's count of updates, and is kept up to date by the caller."""
        self._specs, self._device, self._weights, self._versions = specs, device, weights, versions
        limits = self._config.batch_size, self._config.max_policy_lag
        self._batchers = {policy: Batcher(*limits) for policy in specs}
        self._published: dict[str, int] = {}

    def __enter__(self) -> "Intake":
        self._taking = self._threads.submit(self._keep_taking)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        # If Ray has died they are stuck in it, and it ends the process soon: saving comes first.
        wait(filter(None, (self._taking, self._publishing)), timeout=4 * POLL_SECONDS)
        self._threads.shutdown(wait=False)

    def give_order(self, order: int) -> None:
        self._order = order

    def get(self) -> Delivery | None:
        """Returns the next batch, or None after a moment without one."""
        try:
            for work in filter(None, (self._taking, self._publishing)):
                if work.done():
                    work.result()
            if time.monotonic() - self._asked > SILENCE_SECONDS:
                raise TimeoutError("It does not answer.")
        except (ray.exceptions.RayError, TimeoutError) as error:
            raise RunError(f"The Ray cluster is lost. Run again to resume. {error}") from None
        is_free = self._publishing is None or self._publishing.done()
        if is_free and self._published != self._versions:
            self._published = dict(self._versions)
            self._publishing = self._threads.submit(self._publish, self._weights(), self._published)
        with contextlib.suppress(queue.Empty):
            return self._queue.get(timeout=POLL_SECONDS / 5)
        return None

    def seconds(self) -> ActorSeconds:
        return ActorSeconds(*self._seconds.tolist())

    def scalars(self) -> dict[str, float]:
        steps = max(self._steps, 1)
        return {
            "fleet/groups": len(self._groups),
            "fleet/dropped_unrolls": sum(own.dropped for own in self._batchers.values()),
            "fleet/bytes_per_step": self._bytes / steps,
            "fleet/intake_steps_per_cpu_second": steps / (self._unpacking_seconds or 1),
        }

    def _publish(self, weights: Weights, versions: Mapping[str, int]) -> None:
        started = time.thread_time()
        # In a list, the reference passes through the hub and the bytes do not.
        news = {"weights": [ray.put(parcels.pack_weights(weights, versions))], "order": self._order}
        ray.get(self._hub.publish.remote(news), timeout=SILENCE_SECONDS)
        self._stop.wait(_REST_AFTER_PUBLISHING * (time.thread_time() - started))

    def _keep_taking(self) -> None:
        hub_seconds = 0.0
        while not self._stop.is_set():
            self._asked = time.monotonic()
            self._supervise()
            started = time.thread_time()
            taken: Message = ray.get(self._hub.take.remote(), timeout=SILENCE_SECONDS)
            self._asked = math.inf
            self._announce(set(taken["groups"]), taken["notices"])
            for parcel in taken["parcels"]:
                self._open(parcel)
            if taken["parcels"]:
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

    def _open(self, parcel: Message) -> None:
        policy, spec = list(self._specs.items())[parcel["policy"]]
        dtypes = (np.dtype(part.dtype.as_numpy_dtype) for part in tf.nest.flatten(spec))
        arrays = list(map(parcels.unpack, parcel["arrays"], dtypes))
        unrolls = tf.nest.pack_sequence_as(spec, arrays)
        self._episodes += [Episode(*fields) for fields in json.loads(parcel["episodes"])]
        self.restarts += parcel["restarts"]
        self._seconds = self._seconds + parcel["seconds"]
        self._bytes += sum(map(parcels.size_of, parcel["arrays"]))
        self._steps += unrolls.steps.valid[1:].size
        for batch in self._batchers[policy].add(unrolls, self._versions[policy]):
            delivery, self._episodes = Delivery(on_device(batch, self._device), self._episodes), []
            while not self._stop.is_set():
                with contextlib.suppress(queue.Full):
                    self._queue.put(delivery, timeout=POLL_SECONDS)
                    break
