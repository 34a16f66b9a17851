"""Reads from a pipe without going to sleep when the answer is about to come."""

import os
import select
import time

_SPIN_SECONDS = 200e-6
_READS_BETWEEN_TRIES = 100


class PipeReader:
    """Waking a sleeping core can cost more than a whole quick call, so this polls for a moment.

    When that does not pay it stops trying for a while, so slow calls burn next to no time.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._plain_reads_left = 0

    def read(self, size: int) -> bytes:
        if self._plain_reads_left:
            self._plain_reads_left -= 1
            return os.read(self.descriptor, size)
        deadline = time.perf_counter() + _SPIN_SECONDS
        while not self._poll.poll(0):
            if time.perf_counter() > deadline:
                self._plain_reads_left = _READS_BETWEEN_TRIES
                break
            os.sched_yield()
        return os.read(self.descriptor, size)
