"""The child's main program: builds the object and answers calls until the parent hangs up."""

import contextlib
import json
import os
import select
import signal
import sys
import threading
import time
import traceback
from typing import Any, NoReturn

from impala.py_process.calls import DONE, FAILED, READY, REQUEST, Call, PipeReader, unpack
from impala.py_process.heartbeat import adopt_heartbeat
from impala.py_process.mailbox import Mailbox

INTERRUPT_AFTER_SECONDS = 0.5
KILL_AFTER_SECONDS = 10.0


class _HangUp(BaseException):
    """The parent closed this process, or died."""


class _Worker:
    def __init__(self, requests: int, replies: int, mailbox: int, heartbeat: int) -> None:
        self._requests = PipeReader(requests)
        self._replies = replies
        self._mailbox = Mailbox(mailbox)
        self._heartbeat = adopt_heartbeat(heartbeat)
        self._target: Any = None
        self._closing = False
        # The parent learns of our death when the reply pipe closes, so no descendant may hold it.
        for descriptor in (requests, replies, mailbox, heartbeat):
            os.set_inheritable(descriptor, False)
        os.register_at_fork(after_in_child=self._leave_pipe_to_parent)

    def run(self) -> None:
        signal.signal(signal.SIGUSR2, self._interrupt)
        try:
            try:
                threading.Thread(target=self._watch_parent, daemon=True).start()
                self._serve()
            finally:
                self._closing = True
        except _HangUp:
            self._close_target()
        except BaseException as error:
            report = {
                "type": type(error).__name__,
                "message": str(error),
                "traceback": traceback.format_exc(),
            }
            with contextlib.suppress(Exception):
                self._close_target()
            with contextlib.suppress(BrokenPipeError), os.fdopen(self._replies, "wb") as replies:
                replies.write(FAILED + json.dumps(report).encode())

    def _serve(self) -> NoReturn:
        self._heartbeat.beat()
        cls, kwargs = self._read_pickle(self._requests.read(REQUEST.size))
        self._target = cls(**kwargs)
        calls: dict[bytes, Call] = {}
        reply = READY
        while True:
            self._heartbeat.rest()
            try:
                os.write(self._replies, reply)
            except BrokenPipeError:
                raise _HangUp from None
            while (request := self._requests.read(REQUEST.size)) not in calls:
                calls[REQUEST.pack(len(calls))] = self._read_pickle(request)
            self._heartbeat.beat()
            calls[request].run(self._target, self._mailbox)
            reply = DONE

    def _read_pickle(self, request: bytes) -> Any:
        if not request:
            raise _HangUp
        payload, size = bytearray(), -REQUEST.unpack(request)[0]
        while len(payload) < size:
            if not (chunk := self._requests.read(size - len(payload))):
                raise _HangUp
            payload += chunk
        return unpack(bytes(payload))

    def _close_target(self) -> None:
        if hasattr(self._target, "close"):
            self._target.close()

    def _interrupt(self, *_: object) -> None:
        if not self._closing:
            self._closing = True
            raise _HangUp

    def _watch_parent(self) -> None:
        """Ends a running call once the parent has hung up: by an exception, then by force."""
        hang_up = select.poll()
        hang_up.register(self._requests.descriptor, select.POLLHUP)
        hang_up.poll()
        time.sleep(INTERRUPT_AFTER_SECONDS)
        if not self._closing:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
        time.sleep(KILL_AFTER_SECONDS)
        os.killpg(os.getpid(), signal.SIGKILL)

    def _leave_pipe_to_parent(self) -> None:
        if self._replies >= 0:
            os.close(self._replies)
            self._replies = -1


if __name__ == "__main__":
    _Worker(*map(int, sys.argv[1:])).run()
