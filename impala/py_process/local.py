"""A stand-in for a child that runs the object in the caller, so that breakpoints in it work."""

import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from impala.py_process.calls import Call
from impala.py_process.connection import ClosedError
from impala.py_process.mailbox import Mailbox


class LocalConnection:
    """Has the methods of `Connection`. The object's errors reach the caller of `submit` as is."""

    def __init__(self, cls: type, kwargs: dict[str, Any]) -> None:
        self.error = None
        self.closed = False
        self.pid = os.getpid()
        self._target = cls(**kwargs)
        self._mailbox = Mailbox()
        self._replies = os.eventfd(1)  # Always readable.
        weakref.finalize(self, os.close, self._replies)

    def fileno(self) -> int:
        return self._replies

    def wait_until_ready(self) -> None:
        """The constructor has already run."""

    def submit(self, call: Call, arrays: Sequence[Any]) -> None:
        if self.closed:
            raise ClosedError(f"{type(self._target).__name__} was closed.")
        self._mailbox.write(arrays)
        call.run(self._target, self._mailbox)

    def drain(self) -> None:
        """`submit` has already run the call."""

    def take_reply(self) -> bool:
        return True

    def result(self) -> list[np.ndarray]:
        return self._mailbox.read()

    def hang_up(self) -> None:
        if not self.closed and hasattr(self._target, "close"):
            self._target.close()
        self.closed = True

    def close(self, timeout: float = 0.0) -> None:
        self.hang_up()
