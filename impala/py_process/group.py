"""Many processes behind one op."""

import enum
import functools
import itertools
import math
import select
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from impala.py_process.calls import Call
from impala.py_process.connection import CLOSE_SECONDS, ClosedError, PyProcessError
from impala.py_process.process import Proxy, PyProcess, close_all, start_all
from impala.py_process.signature import Signature, declared_specs
from impala.py_process.specs import ArraySpec


class Status(enum.IntEnum):
    OK = 0
    PADDING = 1
    FAILED = 2  # The object raised or its process died; see `PyProcessGroup.error`.


_OK, _PADDING, _FAILED = map(int, Status)  # An enum's members are slow to look up.


class Received(NamedTuple):
    """Replies, with padding last. The result of a place that is not OK is zeros."""

    ids: Any  # [size] int32, indices into the group; -1 for padding
    status: Any  # [size] int32, a `Status`
    result: Any  # The declared nest, each array with a leading axis of `size`


class PyProcessGroup:
    """Processes whose methods declare the same, fully known result shapes.

    Every argument and result has one more leading axis, over processes. `proxy.method(...)` calls
    them all and waits for them all; `send` and `receive` let each go at its own pace.
    """

    def __init__(self, processes: Iterable[PyProcess]) -> None:
        self._processes = list(processes)
        if not self._processes:
            raise ValueError("A PyProcessGroup needs at least one process.")
        self._lock = threading.Lock()
        self._poll = select.poll()
        # Sent and not yet received, by process: the call, and the connection that has it.
        self._in_flight: dict[int, tuple[Call, Any]] = {}
        self._awaited: dict[int, int] = {}  # Reply descriptor to process.
        # First come, first served, so that a small `size` starves nobody.
        self._arrived: dict[int, None] = {}
        self._last_sent: dict[str, Signature] = {}

    def __len__(self) -> int:
        return len(self._processes)

    @property
    def proxy(self) -> Any:
        return Proxy(self._make_call_op)

    def start(self, wait: bool = True, in_process: bool = False) -> None:
        """Starts every process.

        Args:
            wait: If false, a constructor's error comes with the reply to the first call.
            in_process: Runs the objects in this process instead, for debugging.
        """
        for process in self._processes:
            process._launch(in_process)
        if wait:
            start_all(self._processes)

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        close_all(self._processes, timeout)

    def __enter__(self) -> "PyProcessGroup":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def error(self, index: int) -> PyProcessError | None:
        """Returns why a process came back as FAILED."""
        return self._processes[index]._connect().error

    def replace(self, index: int, process: PyProcess) -> None:
        """Puts a new process, started without waiting, in place of one with no call in flight."""
        with self._lock:
            self._require_idle(index)
            self._processes[index].close()
            self._processes[index] = process
            process._launch()

    def send(self, method: str, ids: Any, *args: Any) -> Any:
        """An op that starts `method` on the processes `ids` and returns at once.

        Args:
            ids: [n] integers. Negative ones are skipped, so `Received.ids` can be passed on.
            args: Each with a leading axis of n.
        """
        from impala.py_process.ops import untraced

        return untraced(self._make_send_op)(method, ids, args)

    def receive(
        self,
        method: str,
        size: int | None = None,
        timeout: float | None = None,
        in_order: bool = False,
    ) -> Any:
        """An op that waits for one reply to `send`, and returns a `Received` of all that are in.

        Args:
            size: The most replies to return; by default the size of the group.
            timeout: Seconds after which it returns only padding, as it does at once when no call
                is in flight.
            in_order: Waits for the `size` oldest calls instead, and returns them as they were sent,
                so that the outcome does not depend on timing.
        """
        from impala.py_process.ops import untraced

        return untraced(self._make_receive_op)(method, size or len(self), timeout, in_order)

    def _sign(self, method: str, args: tuple, kwargs: dict[str, Any]) -> tuple[Signature, list]:
        first, *others = self._processes
        signature, leaves = first._sign(method, args, kwargs)
        if any(spec.shape is None or None in spec.shape for spec in signature.flat_specs):
            raise ValueError(f"A group stacks its results, so {method} needs fully known shapes.")
        for index, other in enumerate(others, start=1):
            specs = declared_specs(other._cls, other._kwargs, method, args, kwargs)
            if specs != signature.specs:
                raise ValueError(
                    f"A group stacks its results, but {method} declares {signature.specs} in "
                    f"process 0 and {specs} in process {index}."
                )
        return signature, leaves

    def _make_call_op(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        from impala.py_process.ops import as_op

        signature, leaves = self._sign(method, args, kwargs)
        specs = _stacked(signature, len(self))
        outputs = as_op(functools.partial(self._call, signature), leaves, specs, method)
        return signature.nest(outputs) if specs else outputs

    def _make_send_op(self, method: str, ids: Any, args: tuple) -> Any:
        from impala.py_process.ops import as_op

        signature, leaves = self._sign(method, args, {})
        self._last_sent[method] = signature
        return as_op(functools.partial(self._send, signature.call), [ids, *leaves], [], "send")

    def _make_receive_op(
        self, method: str, size: int, timeout: float | None, in_order: bool
    ) -> Received:
        from impala.py_process.ops import as_op

        signature = self._last_sent.get(method) or self._sign(method, (), {})[0]
        specs = [ArraySpec([size], np.int32)] * 2 + _stacked(signature, size)
        callback = functools.partial(self._receive, signature, size, timeout, in_order)
        ids, status, *outputs = as_op(callback, [], specs, "receive")
        return Received(ids, status, signature.nest(outputs))

    def _call(self, signature: Signature, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self._lock:
            _require_leading_axis(signature.call, arrays, len(self))
            for index in self._in_flight:
                self._require_idle(index)
            connections = [process._connect() for process in self._processes]
            for index, connection in enumerate(connections):
                arguments = [array[index, ...] for array in arrays] if arrays else ()
                connection.submit(signature.call, arguments)
            outputs = [_empty(spec, len(self)) for spec in signature.flat_specs]
            for index, connection in enumerate(connections):
                connection.drain()
                for place, view in enumerate(connection.result()):
                    outputs[place][index, ...] = view
            return outputs

    def _send(self, call: Call, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        ids, *arguments = arrays
        with self._lock:
            _require_leading_axis(call, arguments, len(ids))
            for place, index in enumerate(ids.tolist()):
                if index >= 0:
                    self._require_idle(index)
                    connection = self._processes[index]._connect()
                    connection.submit(call, [array[place, ...] for array in arguments])
                    self._in_flight[index] = call, connection
                    self._awaited[connection.fileno()] = index
                    self._poll.register(connection, select.POLLIN)
        return []

    def _receive(
        self,
        signature: Signature,
        size: int,
        timeout: float | None,
        in_order: bool,
        _: Sequence[np.ndarray],
    ) -> list[np.ndarray]:
        ready = self._wait(size, timeout, in_order)
        ids, status = [-1] * size, [_PADDING] * size
        outputs = [_blank(spec, size) for spec in signature.flat_specs]
        with self._lock:
            for place, index in enumerate(ready):
                ids[place] = index
                del self._arrived[index]
                call, connection = self._in_flight.pop(index)
                if connection.closed:
                    raise ClosedError(f"Process {index} was closed.")
                if connection.error:
                    status[place] = _FAILED
                    continue
                if call is not signature.call and call.result != signature.call.result:
                    raise ValueError(
                        f"Process {index} was sent {call.method}, whose result is not the one "
                        f"that this receive of {signature.call.method} was built for."
                    )
                status[place] = _OK
                for output, view in zip(outputs, connection.result(), strict=True):
                    output[place, ...] = view
        return [np.array(ids, np.int32), np.array(status, np.int32), *outputs]

    def _wait(self, size: int, timeout: float | None, in_order: bool) -> list[int]:
        """Returns the processes whose replies are to be received now."""
        deadline = None if timeout is None else time.monotonic() + timeout
        self._collect(0)
        while True:
            ready = list(itertools.islice(self._in_flight if in_order else self._arrived, size))
            if ready and all(index in self._arrived for index in ready):
                return ready
            seconds = None if deadline is None else max(0.0, deadline - time.monotonic())
            if not self._awaited or not self._collect(seconds):
                return []

    def _collect(self, seconds: float | None) -> bool:
        """Moves finished calls to `_arrived`, and returns whether any process was heard from."""
        events = self._poll.poll(seconds and 1000 * seconds)
        for descriptor, _ in events:
            index = self._awaited[descriptor]
            try:
                if not self._in_flight[index][1].take_reply():
                    continue
            except (PyProcessError, ClosedError):
                pass  # The connection remembers, and `_receive` reports it.
            self._poll.unregister(descriptor)
            del self._awaited[descriptor]
            self._arrived[index] = None
        return bool(events)

    def _require_idle(self, index: int) -> None:
        if index in self._in_flight:
            raise ValueError(f"Process {index} has a call in flight; receive its reply first.")


def _stacked(signature: Signature, size: int) -> list[ArraySpec]:
    return [ArraySpec((size, *(spec.shape or ())), spec.dtype) for spec in signature.flat_specs]


def _empty(spec: ArraySpec, size: int) -> np.ndarray:
    """Aligned, so that TensorFlow adopts the memory instead of copying it."""
    if spec.dtype.kind == "O":
        return _blank(spec, size)
    shape: Any = (size, *(spec.shape or ()))
    memory = np.empty(math.prod(shape) * spec.dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, spec.dtype, memory, -memory.ctypes.data % 64)


def _blank(spec: ArraySpec, size: int) -> np.ndarray:
    shape: Any = (size, *(spec.shape or ()))
    blank = np.zeros(shape, spec.dtype)
    if spec.dtype.kind == "O":
        blank.fill(b"")
    return blank


def _require_leading_axis(call: Call, arrays: Sequence[np.ndarray], size: int) -> None:
    for array in arrays:
        if array.shape[:1] != (size,):
            raise ValueError(
                f"Each argument of {call.method} needs a leading axis of {size}, one entry for "
                f"each process, but one has shape {array.shape}."
            )
