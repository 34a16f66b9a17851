"""The parent's end of one child: its start, its calls and its death."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from impala.py_process.calls import DONE, FAILED, READY, REQUEST, Call, PipeReader, pack
from impala.py_process.heartbeat import Heartbeat
from impala.py_process.limits import allow_many, explain
from impala.py_process.mailbox import Mailbox

CLOSE_SECONDS = 10.0


class PyProcessError(RuntimeError):
    """The object raised, or its process died. The text includes the child's traceback."""

    def __init__(self, text: str, cause_type: str = "", cause_message: str = "") -> None:
        super().__init__(text)
        self.cause_type = cause_type
        self.cause_message = cause_message


class ClosedError(Exception):
    """The process was closed before or during a call. Ops turn this into `OutOfRangeError`."""


class Connection:
    """Starts a child without waiting for it. Calls queue behind its constructor.

    The class's `_default_variables`, if any, join the child's environment unless they are set.
    """

    def __init__(self, cls: type, kwargs: dict[str, Any], inherited: Sequence[int] = ()) -> None:
        constructor = pack((cls, kwargs))
        allow_many()
        self.error: PyProcessError | None = None
        self.closed = False
        self.requests_sent = 0
        self._hung_seconds: float | None = None
        self._name = cls.__name__
        self._method = "__init__"
        self._ready = False
        self._busy = False
        self._requests_by_call: dict[int, tuple[bytes, Call]] = {}
        self._request_lock = threading.Lock()
        self._reap_lock = threading.Lock()
        try:
            self._start_child(getattr(cls, "_default_variables", {}), inherited)
        except OSError as error:
            if advice := explain(error):
                raise PyProcessError(f"{advice}, or start fewer processes.") from None
            raise
        self.pid = self._child.pid
        _connections.add(self)
        self._send_pickle(constructor)

    def _start_child(self, default_variables: Mapping[str, str], inherited: Sequence[int]) -> None:
        self.heartbeat, self._mailbox = Heartbeat(), Mailbox()
        with contextlib.ExitStack() as childs_ends:
            child_requests, requests = os.pipe()
            childs_ends.callback(os.close, child_requests)
            self._requests = os.fdopen(requests, "wb", buffering=0)
            replies, child_replies = os.pipe()
            childs_ends.callback(os.close, child_replies)
            # Open until the last reference goes, as another thread may be waiting on it.
            self._replies = PipeReader(replies)
            weakref.finalize(self, os.close, replies).atexit = False
            shared = (self._mailbox.file.fileno(), self.heartbeat.file.fileno())
            descriptors = (child_requests, child_replies, *shared)
            path = os.pathsep.join(map(os.path.abspath, sys.path))
            self._child = subprocess.Popen(
                # A module of our own, so the user's script is not run again.
                [sys.executable, "-P", "-m", "impala.py_process.worker", *map(str, descriptors)],
                env={**default_variables, **os.environ, "PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                pass_fds=(*descriptors, *inherited),
                # Ctrl-C reaches only the parent, and one kill reaches all the child's descendants.
                process_group=0,
            )

    def fileno(self) -> int:
        """Readable when `take_reply` would not block."""
        return self._replies.descriptor

    def wait_until_ready(self) -> None:
        while not self._ready:
            self.take_reply()

    def submit(self, call: Call, arrays: Sequence[Any]) -> None:
        """Starts a call. If the child is gone, `take_reply` says so."""
        if self._busy:  # Its caller was interrupted, or another process of its group failed.
            with contextlib.suppress(PyProcessError):
                self.drain()
        if id(call) not in self._requests_by_call:
            self._send_pickle(pack(call))
            # Holding the call keeps its id from being reused.
            self._requests_by_call[id(call)] = REQUEST.pack(len(self._requests_by_call)), call
        self._method = call.method
        if call.arguments:
            self._mailbox.write(arrays)
        self._send(self._requests_by_call[id(call)][0])
        self.requests_sent += 1
        self._busy = True

    def drain(self) -> None:
        """Waits for the call in flight, if any."""
        while self._busy:
            self.take_reply()

    def take_reply(self, is_readable: bool = False) -> bool:
        """Blocks for one reply, and returns whether it was a result rather than the start-up's."""
        reply = os.read(self._replies.descriptor, 1) if is_readable else self._replies.read(1)
        if self.closed:
            raise ClosedError(f"{self._name} was closed.")
        if reply == DONE:
            self._busy = False
            return True
        if reply == READY:
            self._ready = True
            return False
        self.error = self.error or self._explain(reply)
        raise self.error

    def result(self) -> list[np.ndarray]:
        """Returns views of the last result, which hold until the next `submit`."""
        return self._mailbox.read()

    def owes_reply(self) -> bool:
        """Whether the child has yet to answer a request. Any thread may ask."""
        if self.closed or self.error:
            return False
        # The start-up's reply may lie unread while the first call runs.
        return self.heartbeat.beats != 0 or (
            (self._busy or not self._ready) and not self._has_reply()
        )

    def is_starting(self) -> bool:
        return self.heartbeat.is_starting_up or (not self._ready and not self._has_reply())

    def interrupt(self, beats: int) -> None:
        """Has the child note its stack, and raise `HangError` if it is still at `beats`."""
        with self._reap_lock:
            if self._child.returncode is None:
                self.heartbeat.mark_overdue(beats)
                os.kill(self.pid, signal.SIGUSR1)

    def kill_as_hung(self, seconds: float) -> None:
        with self._reap_lock:
            if self._child.returncode is None:
                self._hung_seconds = seconds
                os.killpg(self.pid, signal.SIGKILL)

    def hang_up(self) -> None:
        """Asks the child to close its object and exit."""
        self.closed = True
        with self._request_lock:
            self._requests.close()

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        self.hang_up()
        self._reap(timeout)

    def _has_reply(self) -> bool:
        poll = select.poll()
        poll.register(self, select.POLLIN)
        return bool(poll.poll(0))

    def _send_pickle(self, payload: bytes) -> None:
        self._send(REQUEST.pack(-len(payload)) + payload)

    def _send(self, message: bytes) -> None:
        with self._request_lock:
            if self.closed:
                raise ClosedError(f"{self._name} was closed.")
            try:
                while message:
                    message = message[self._requests.write(message) :]
            except BrokenPipeError:
                pass

    def _explain(self, reply: bytes) -> PyProcessError:
        place = f"{self._name}.{self._method if self._ready else '__init__'}"
        report = b"".join(iter(lambda: self._replies.read(65536), b""))
        status = self._reap(timeout=1.0)
        if reply == FAILED:
            with contextlib.suppress(json.JSONDecodeError):  # It was killed while writing.
                cause = json.loads(report)
                return PyProcessError(
                    f"{place} failed: {cause['type']}: {cause['message']}\n\n"
                    f"In process {self.pid}:\n{cause['traceback']}",
                    cause["type"],
                    cause["message"],
                )
        if self._hung_seconds:
            text = f"Process {self.pid} hung for over {self._hung_seconds:g} s in {place}."
            return PyProcessError(f"{text}\n{self.heartbeat.stack()}")
        end = (
            f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
        )
        return PyProcessError(f"Process {self.pid} ended with {end} in {place}.")

    def _reap(self, timeout: float) -> int:
        """Lets the child exit, kills what is left of its process group, and returns its status."""
        with self._reap_lock:
            if self._child.returncode is None:
                deadline = time.monotonic() + timeout
                # WNOWAIT keeps the id reserved, so the kill below cannot reach a stranger.
                exited = os.WEXITED | os.WNOHANG | os.WNOWAIT
                while not os.waitid(os.P_PID, self.pid, exited) and time.monotonic() < deadline:
                    time.sleep(0.002)
                os.killpg(self.pid, signal.SIGKILL)
            return self._child.wait()

    def disown(self) -> None:
        """Call in a fork of the parent: releases this child's pipes without closing the child."""
        self.closed = True
        self._requests.close()
        self._request_lock, self._reap_lock = threading.Lock(), threading.Lock()
        self._child.returncode = 0


def _disown_all() -> None:
    for connection in _connections:
        connection.disown()


_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_all)


class LocalConnection:
    """A `Connection` that runs the object in the calling process, so that breakpoints work.

    The object's errors reach the caller of `submit` unchanged.
    """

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
