"""Calls one method of many processes again and again, through arrays that all of them share.

A `PyProcessGroup` copies each process's arguments and results by themselves. Here a round costs one
copy of each array, and for each process only the bytes that wake it and that say it is done.
"""

import dataclasses
import itertools
import math
import mmap
import os
import select
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from impala.py_process.calls import Call
from impala.py_process.connection import PyProcessError
from impala.py_process.mailbox import Mailbox
from impala.py_process.process import PyProcess, close_all
from impala.py_process.specs import ArraySpec, flatten_checked

_ALIGNMENT = 64  # TensorFlow's, so that it can use an array where it lies.


class SharedArrays:
    """Arrays of zeros, which take memory only where they are written.

    A child that has inherited them, by `PyProcess.inherit`, unpickles them as the same memory.
    """

    def __init__(self, specs: Sequence[ArraySpec], descriptor: int | None = None) -> None:
        self._specs = specs
        shapes: list[Any] = [spec.shape for spec in specs]
        sizes = (
            math.prod(shape) * s.dtype.itemsize for shape, s in zip(shapes, specs, strict=True)
        )
        starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
        if descriptor is None:
            descriptor = os.memfd_create("impala-arrays")
            os.ftruncate(descriptor, starts[-1] + _ALIGNMENT)
        os.set_inheritable(descriptor, False)
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.descriptor, memory = descriptor, mmap.mmap(descriptor, 0)
        self.arrays = [
            np.ndarray(shape, spec.dtype.str, memory, start)
            for shape, spec, start in zip(shapes, specs, starts, strict=False)
        ]

    def __reduce__(self) -> tuple:
        return SharedArrays, (self._specs, self.descriptor)


class Replies(NamedTuple):
    ids: np.ndarray  # Of the processes whose calls returned.
    results: list[np.ndarray]  # The declared leaves, each with a leading axis over `ids`.
    failed: list[int]  # Those that raised or died; see `Exchange.error`.


@dataclasses.dataclass(frozen=True)
class _SharedCall(Call):
    memory: SharedArrays  # A flag for strings, the arguments, and then the numeric results.
    index: int
    num_arguments: int

    def run(self, target: Any, mailbox: Mailbox) -> None:
        assert self.result is not None
        index, (has_strings, *arrays) = self.index, self.memory.arrays
        # Copies, because the method may keep its arguments.
        arguments = [array[index].copy() for array in arrays[: self.num_arguments]]
        outputs, strings = iter(arrays[self.num_arguments :]), []
        for value in flatten_checked(self.result, getattr(target, self.method)(*arguments)):
            if value.dtype.kind == "O":
                strings.append(value)
            else:
                next(outputs)[index] = value
        # Strings have no fixed size, so they take the slower way, unless all are empty.
        has_strings[index] = is_needed = any(any(value.flat) for value in strings)
        if is_needed:
            mailbox.write(strings)


class Exchange:
    """Owns processes of one class, whose `method` declares results of fully known shapes.

    One thread may `send` while another waits in `receive`.

    Args:
        argument_specs: Those of one call. None is a string.
        in_process: Runs the objects in this process instead, for debugging.

    Attributes:
        arguments: What each process was last sent, with a leading axis over the processes.
    """

    def __init__(
        self,
        processes: Sequence[PyProcess],
        method: str,
        argument_specs: Sequence[ArraySpec],
        in_process: bool = False,
    ) -> None:
        self.processes, self._in_process = list(processes), in_process
        signature, _ = processes[0]._sign(method, (), {})
        self.result_specs = signature.flat_specs
        numeric = [spec for spec in self.result_specs if spec.dtype.kind != "O"]
        specs = [ArraySpec([], bool), *argument_specs, *numeric]
        count, arguments = len(processes), len(argument_specs)
        self._memory = SharedArrays([ArraySpec((count, *(s.shape or ())), s.dtype) for s in specs])
        self._has_strings, *arrays = self._memory.arrays
        self.arguments, self._results = arrays[:arguments], arrays[arguments:]
        self._calls = [
            _SharedCall(method, 0, signature.call.result, self._memory, index, arguments)
            for index in range(count)
        ]
        self._connections: list[Any] = [None] * count
        self._poll = select.epoll()
        self._by_descriptor: dict[int, int] = {}
        # Both are in order, so that a small `size` starves nobody.
        self._in_flight: dict[int, None] = {}
        self._arrived: dict[int, None] = {}
        self._receiving, self._lock = threading.Lock(), threading.Lock()

    def start(self) -> None:
        """Starts the processes without waiting. A constructor's error fails the first call."""
        for index in range(len(self.processes)):
            self._launch(index)

    def close(self, timeout: float) -> None:
        close_all(self.processes, timeout)
        self._poll.close()

    def in_flight(self) -> list[int]:
        """Returns the processes whose replies have yet to be received, oldest call first."""
        return list(self._in_flight)

    def error(self, index: int) -> PyProcessError | None:
        return self._connections[index].error

    def replace(self, index: int, process: PyProcess) -> None:
        """Starts a new process in place of one that has failed."""
        self.processes[index].close()
        self.processes[index] = process
        self._launch(index)

    def send(self, ids: np.ndarray, arguments: Sequence[np.ndarray]) -> None:
        """Starts a call in these idle processes. Each argument has a leading axis over `ids`."""
        for shared, values in zip(self.arguments, arguments, strict=True):
            shared[ids] = values
        with self._lock:
            for index in ids.tolist():
                connection = self._connections[index]
                connection.submit(self._calls[index], ())
                self._in_flight[index] = None
                if connection.error or self._in_process:
                    self._arrived[index] = None

    def receive(self, size: int, timeout: float, in_order: bool = False) -> Replies:
        """Waits up to `timeout` for one reply, and returns all that are in, `size` at most.

        With `in_order` it waits for the `size` oldest calls, so that timing decides nothing. If
        any has failed, it returns only those, which keep their places for their replacements.
        """
        with self._receiving:
            ready = self._wait(size, time.monotonic() + timeout, in_order)
            failed = [index for index in ready if self._connections[index].error]
            if keep_places := bool(failed and in_order):
                ready = failed
            for index in ready:
                del self._arrived[index]
                if not keep_places:
                    del self._in_flight[index]
        ids = np.array([index for index in ready if index not in failed] if failed else ready, int)
        numeric, results, strings = iter(self._results), [], []
        for spec in self.result_specs:
            if spec.dtype.kind == "O":
                shape: Any = (len(ids), *(spec.shape or ()))
                strings.append(np.full(shape, b"", spec.dtype))
            results.append(strings[-1] if spec.dtype.kind == "O" else next(numeric).take(ids, 0))
        for place in self._has_strings[ids].nonzero()[0].tolist():
            for array, value in zip(strings, self._connections[ids[place]].result(), strict=True):
                array[place, ...] = value
        return Replies(ids, results, failed)

    def _launch(self, index: int) -> None:
        self.processes[index].inherit(self._memory.descriptor)
        connection = self._connections[index] = self.processes[index]._launch(self._in_process)
        if not self._in_process:
            self._by_descriptor[connection.fileno()] = index
            self._poll.register(connection, select.EPOLLIN)

    def _wait(self, size: int, deadline: float, in_order: bool) -> list[int]:
        self._collect(0)
        while True:
            ready = list(self._in_flight if in_order else self._arrived)[:size]
            if ready and (not in_order or all(index in self._arrived for index in ready)):
                return ready
            if not self._collect(max(0.0, deadline - time.monotonic())):
                return []

    def _collect(self, seconds: float) -> bool:
        """Moves finished calls to `_arrived`, and returns whether any process was heard from."""
        events = self._poll.poll(seconds)
        with self._lock:
            for descriptor, _ in events:
                index = self._by_descriptor[descriptor]
                try:
                    if not self._connections[index].take_reply(is_readable=True):
                        continue
                except PyProcessError:  # The connection remembers it.
                    self._poll.unregister(descriptor)
                    if index not in self._in_flight:
                        continue
                self._arrived[index] = None
        return bool(events)
