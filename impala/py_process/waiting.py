"""Reads from a pipe without going to sleep when the answer is about to come."""

import os
import select
import time
from collections.abc import Callable

_SPIN_SECONDS = 400e-6


class Waiter:
    """Waking a sleeping core can cost more than a whole quick call, so this polls for a moment.

    It does so only while the previous wait was as short, so slow or rare calls burn no time.
    """

    def __init__(self, descriptor: int) -> None:
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._was_quick = False

    def read(self, blocking_read: Callable[[int], bytes], size: int) -> bytes:
        deadline = time.perf_counter() + _SPIN_SECONDS
        while self._was_quick and not self._poll.poll(0) and time.perf_counter() < deadline:
            os.sched_yield()
        data = blocking_read(size)
        self._was_quick = time.perf_counter() < deadline
        return data
