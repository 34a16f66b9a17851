"""A thread that interrupts or kills child processes whose calls take too long."""

import dataclasses
import threading
import time
import weakref
from collections.abc import Callable, Iterable

from impala.py_process.connection import Connection
from impala.py_process.process import PyProcess

# Starting Python and importing a simulator is slow whatever the pace of its steps.
_LEAST_START_UP_SECONDS = 60.0
_SECONDS_TO_ANSWER = 1.0
_LOOK_SECONDS = 0.2


def unfinished_note(process: PyProcess) -> int:
    """Returns the note of the piece of work that the child has begun and not ended, or -1."""
    connection = process._connection
    if isinstance(connection, Connection) and connection.heartbeat.beats:
        return connection.heartbeat.note
    return -1


@dataclasses.dataclass
class _Watch:
    progress: tuple[int, int] = (0, 0)
    still_seconds: float = 0.0
    interrupted: bool = False


class Watchdog:
    """Watches processes from a thread, while it is entered.

    Work that outlasts `seconds` gets a `HangError` raised in it, which its object may survive. If
    it is stuck where Python cannot raise, the process is killed. An object splits a long call into
    pieces with `own_heartbeat().beat()`, and each piece gets the whole time.
    """

    def __init__(self, processes: Callable[[], Iterable[PyProcess]], seconds: float | None) -> None:
        self._processes = processes
        self._seconds = seconds
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, name="watchdog", daemon=True)
        self._watches: weakref.WeakKeyDictionary[Connection, _Watch] = weakref.WeakKeyDictionary()

    def __enter__(self) -> "Watchdog":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _work(self) -> None:
        looked = time.monotonic()
        while self._seconds and not self._stop.wait(_LOOK_SECONDS):
            before, looked = looked, time.monotonic()
            # If this thread was frozen, as in a paused container, the children may have been too.
            elapsed = min(looked - before, 2 * _LOOK_SECONDS)
            for process in self._processes():
                if isinstance(connection := process._connection, Connection):
                    self._look_at(connection, elapsed, self._seconds)

    def _look_at(self, connection: Connection, elapsed: float, limit: float) -> None:
        watch = self._watches.setdefault(connection, _Watch())
        progress = connection.requests_sent, connection.heartbeat.beats
        if progress != watch.progress or not connection.owes_reply():
            self._watches[connection] = _Watch(progress)
            return
        if connection.is_starting():
            limit = max(limit, _LEAST_START_UP_SECONDS)
        watch.still_seconds += elapsed
        if watch.still_seconds >= limit and not watch.interrupted:
            watch.still_seconds, watch.interrupted = limit, True
            connection.interrupt(progress[1])
        elif watch.still_seconds >= limit + _SECONDS_TO_ANSWER:
            connection.kill_as_hung(limit)
