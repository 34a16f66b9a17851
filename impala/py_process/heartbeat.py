"""Lets a parent see whether its child is getting anywhere, and ask where it is stuck."""

import faulthandler
import mmap
import os
import signal
import weakref

_BEATS, _NOTE, _ACCUSED, _START_UP = range(4)
_CELLS_SIZE = 4 * 8
_LONGEST_STACK = 2**16


class HangError(Exception):
    """Raised inside a call that has outlasted its parent's patience."""


class Heartbeat:
    """A few shared numbers, followed in the same file by the stack that the child last dumped."""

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
        signal.signal(signal.SIGUSR1, self._raise_if_accused)
        # This handler is in C, so it answers even when Python's never gets to run.
        faulthandler.register(signal.SIGUSR1, self.file, all_threads=False, chain=True)

    def beat(self, note: int = -1) -> None:
        """Says that another piece of work begins. `note` tells the parent which."""
        self._cells[_BEATS] = self._count = self._count + 1
        self._cells[_NOTE] = note

    def beat_for_start_up(self, note: int = -1) -> None:
        """The same, for work that starts a simulator and so deserves more patience."""
        self._cells[_START_UP] = self._count + 1
        self.beat(note)

    def rest(self) -> None:
        self._cells[_BEATS] = 0

    def _raise_if_accused(self, *_: object) -> None:
        # The work may have ended just as the parent lost patience.
        if self._cells[_ACCUSED] == self._cells[_BEATS] != 0:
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

    def accuse(self, beats: int) -> None:
        """Call before sending SIGUSR1."""
        self._cells[_ACCUSED] = beats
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
