"""Shared counters that show a parent whether its child makes progress, and where it hangs."""

import faulthandler
import mmap
import os
import signal
import weakref

_BEATS, _NOTE, _OVERDUE, _START_UP = range(4)
_CELLS_SIZE = 4 * 8
_LONGEST_STACK = 2**16


class HangError(Exception):
    """Raised inside a child's call that has exceeded the watchdog's time limit."""


class Heartbeat:
    """Progress counters in a file shared by parent and child, then the child's last stack dump."""

    def __init__(self, descriptor: int | None = None) -> None:
        """Creates a heartbeat, or opens the parent's."""
        if descriptor is None:
            descriptor = os.memfd_create("impala-heartbeat")
            os.ftruncate(descriptor, _CELLS_SIZE)
        self.file = os.fdopen(descriptor, "r+b", buffering=0)
        weakref.finalize(self, self.file.close).atexit = False
        self._cells = memoryview(mmap.mmap(descriptor, _CELLS_SIZE)).cast("q")
        self._count = 0

    # The child's side.

    def listen(self) -> None:
        signal.signal(signal.SIGUSR1, self._raise_if_overdue)
        # This handler is in C, so it answers even when Python's never gets to run.
        faulthandler.register(signal.SIGUSR1, self.file, all_threads=False, chain=True)

    def beat(self, note: int = -1) -> None:
        """Says that another piece of work begins. `note` tells the parent which."""
        self._cells[_BEATS] = self._count = self._count + 1
        self._cells[_NOTE] = note

    def beat_for_start_up(self, note: int = -1) -> None:
        """Like `beat`, for work that starts a simulator and so gets a longer time limit."""
        self._cells[_START_UP] = self._count + 1
        self.beat(note)

    def rest(self) -> None:
        """Says that the child has no work in progress."""
        self._cells[_BEATS] = 0

    def _raise_if_overdue(self, *_: object) -> None:
        # The work may have ended just as its time ran out.
        if self._cells[_OVERDUE] == self._cells[_BEATS] != 0:
            raise HangError("This call outlasted its time limit.")

    # The parent's side.

    @property
    def beats(self) -> int:
        """Changes with each piece of work, and is 0 while the child has none."""
        return self._cells[_BEATS]

    @property
    def note(self) -> int:
        return self._cells[_NOTE]

    @property
    def is_starting_up(self) -> bool:
        return self._cells[_START_UP] == self._cells[_BEATS] != 0

    def mark_overdue(self, beats: int) -> None:
        """Marks the work numbered `beats` as overdue, so that the next SIGUSR1 interrupts it."""
        self._cells[_OVERDUE] = beats
        self.file.truncate(_CELLS_SIZE)
        self.file.seek(_CELLS_SIZE)  # The child's descriptor shares this position.

    def stack(self) -> str:
        return os.pread(self.file.fileno(), _LONGEST_STACK, _CELLS_SIZE).decode(errors="replace")


_own: Heartbeat | None = None


def own_heartbeat() -> Heartbeat:
    """Returns this process's heartbeat. Outside a child, nobody watches it."""
    global _own
    _own = _own or Heartbeat()
    return _own


def adopt_heartbeat(descriptor: int) -> Heartbeat:
    global _own
    _own = Heartbeat(descriptor)
    _own.listen()
    return _own
