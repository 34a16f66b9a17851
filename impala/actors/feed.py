"""Runs an actor beside the learner, with a bounded queue between them."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from impala.actors.actor import Actor
from impala.environments.pool import Episode
from impala.trajectory import Trajectory

_POLL_SECONDS = 0.1


class ActorSeconds(NamedTuple):
    """The actor's time so far, by what it was waiting for. Every step passes through all three."""

    environments: float
    inference: float
    learner: float


class Delivery(NamedTuple):
    batch: Trajectory
    episodes: list[Episode]  # Those that ended while it was played.


def on_device(batch: Trajectory, device: str) -> Trajectory:
    with tf.device(device):
        return tf.nest.map_structure(tf.identity, batch)


class Feed:
    """Batches for the learner, already on its device. A full queue makes the actor wait.

    Args:
        device: With None, batches stay NumPy arrays.
        concurrent: If false there is no thread: `get` does the acting, for debugging.
        hand_over: Makes the two take turns. It is called when the actor has finished a batch and
            the learner has finished the one before, while neither runs.
    """

    def __init__(
        self,
        actor: Actor,
        device: str | None,
        concurrent: bool = True,
        hand_over: Callable[[], object] | None = None,
    ) -> None:
        self._actor = actor
        self._device = device
        self._hand_over = hand_over
        # One waiting batch keeps the learner busy; more would only add policy lag.
        self._queue: queue.Queue[Delivery] = queue.Queue(maxsize=1 if concurrent else 0)
        self._turn = threading.Semaphore(1)
        self._is_learning = False
        self._stop = threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._work, name="actor", daemon=True)
        self._concurrent = concurrent
        self._started = time.monotonic()
        self._seconds = ActorSeconds(0.0, 0.0, 0.0)

    def __enter__(self) -> "Feed":
        if self._concurrent:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._concurrent:
            with contextlib.suppress(queue.Empty):
                self._queue.get_nowait()  # Wakes an actor that waits for room.
            self._thread.join()

    def get(self) -> Delivery | None:
        """Returns the next batch, or None after a moment without one. Raises the actor's error.

        Calling it says that the learner is done with the last one.
        """
        if self._is_learning:
            self._is_learning = False
            self._turn.release()
        if not self._concurrent and self._queue.empty():
            self._act(self._queue.put)
        if self._error:
            raise self._error
        with contextlib.suppress(queue.Empty):
            delivery = self._queue.get(timeout=_POLL_SECONDS)
            self._is_learning = True
            return delivery
        return None

    def seconds(self) -> ActorSeconds:
        return self._seconds

    def _work(self) -> None:
        try:
            while not self._stop.is_set():
                self._act(self._put)
        except BaseException as error:
            self._error = error

    def _act(self, put: Callable[[Delivery], None]) -> None:
        started, waited_before = time.monotonic(), self._actor.environment_seconds
        self._count_wait_for_learner()
        batches = self._actor.act()
        waited = self._actor.environment_seconds - waited_before
        environments, inference, learner = self._seconds
        self._started = time.monotonic()
        busy = max(0.0, self._started - started - waited)
        self._seconds = ActorSeconds(environments + waited, inference + busy, learner)
        while batches:
            # Copying here overlaps with the update that is running.
            batch = on_device(batches.pop(0), self._device) if self._device else batches.pop(0)
            put(Delivery(batch, self._actor.take_episodes()))

    def _put(self, delivery: Delivery) -> None:
        while self._hand_over and not self._stop.is_set():
            if self._turn.acquire(timeout=_POLL_SECONDS):
                self._hand_over()
                break
            self._count_wait_for_learner()
        while not self._stop.is_set():
            with contextlib.suppress(queue.Full):
                return self._queue.put(delivery, timeout=_POLL_SECONDS)
            self._count_wait_for_learner()

    def _count_wait_for_learner(self) -> None:
        before, self._started = self._started, time.monotonic()
        learner = self._seconds.learner + self._started - before
        self._seconds = self._seconds._replace(learner=learner)
