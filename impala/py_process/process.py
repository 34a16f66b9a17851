"""`PyProcess`, which runs one object in its own process, and the hook that starts them all."""

import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from impala.py_process.calls import Call
from impala.py_process.connection import CLOSE_SECONDS, ClosedError, Connection, LocalConnection
from impala.py_process.signature import (
    Signature,
    Signatures,
    declared_specs,
    flatten_arguments,
    name_arguments,
    unbound_as_called,
)

# The processes that `PyProcessHook` starts and closes.
# Each is held until started, since a caller may keep no reference. Later, dropping closes it.
_waiting: list[Any] = []
_started: weakref.WeakSet = weakref.WeakSet()
# A process made in a v1 graph belongs to it, and starts again with each of its sessions.
_by_graph: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


class Proxy:
    """Turns `proxy.method(...)` into an op."""

    def __init__(self, make_op: Callable[..., Any]) -> None:
        self.__make_op = make_op

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("__"):
            raise AttributeError(method)
        from impala.py_process.ops import untraced

        return untraced(functools.partial(self.__make_op, method))


class PyProcess:
    """Hosts `cls(*args, **kwargs)` in a child process; `proxy.method(...)` calls it as an op.

    `cls._tensor_specs(method_name, kwargs, constructor_kwargs)` declares each method's result.
    The child starts with `start`, on entry to a `PyProcessHook`, or with the first call.
    """

    def __init__(self, cls: type, /, *args: Any, **kwargs: Any) -> None:
        self._cls = cls
        self._kwargs = name_arguments(unbound_as_called(cls, "__init__"), args, kwargs)
        self._signatures = Signatures(cls.__name__)
        self._connection: Connection | LocalConnection | None = None
        self._last_sent: Signature | None = None
        self._in_flight: Call | None = None
        self._inherited: list[int] = []
        self._closed = False
        self._call_lock = threading.Lock()
        self._life_lock = threading.RLock()
        _current_list().append(self)

    @property
    def proxy(self) -> Any:
        return Proxy(self._make_op)

    @property
    def pid(self) -> int | None:
        """The child's process id, while it is open."""
        return self._connection.pid if self._connection else None

    def inherit(self, descriptor: int) -> None:
        """Has the child start with this file open, under the same number."""
        self._inherited.append(descriptor)

    def start(self) -> None:
        """Builds the object in the child, and raises `PyProcessError` if its constructor fails."""
        start_all([self])

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        """Calls the object's `close`, and kills the child if it outlasts `timeout` seconds."""
        close_all([self], timeout)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a method with NumPy values in and out, and without TensorFlow."""
        signature, leaves = self._sign(method, args, kwargs)
        arrays = [np.asarray(leaf) for leaf in leaves]
        arrays = [array.astype(object) if array.dtype.kind in "SU" else array for array in arrays]
        return signature.nest(array[()] for array in self._exchange(signature.call, arrays))

    def send(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """An op that starts a call and returns at once. `receive` collects its result."""
        return getattr(Proxy(self._make_send_op), method)(*args, **kwargs)

    def receive(self) -> Any:
        """An op that waits for the result of the last `send`."""
        return Proxy(self._make_receive_op).receive()

    def __enter__(self) -> "PyProcess":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _launch(self, in_process: bool = False) -> Connection | LocalConnection:
        with self._life_lock:
            if self._connection is None:
                self._connection = (
                    LocalConnection(self._cls, self._kwargs)
                    if in_process
                    else Connection(self._cls, self._kwargs, self._inherited)
                )
                self._close_if_dropped = weakref.finalize(self, self._connection.close)
                self._closed = False
                _forget(self)
                _started.add(self)
            return self._connection

    def _connect(self) -> Connection | LocalConnection:
        if connection := self._connection:
            return connection
        with self._life_lock:
            if self._closed:
                raise ClosedError(f"{self._cls.__name__} was closed.")
            return self._launch()

    def _detach(self) -> Connection | LocalConnection | None:
        with self._life_lock:
            connection, self._connection = self._connection, None
            self._closed = True
            _forget(self)
            if connection:
                self._close_if_dropped.detach()
            return connection

    def _sign(self, method: str, args: tuple, kwargs: dict[str, Any]) -> tuple[Signature, list]:
        specs = declared_specs(self._cls, self._kwargs, method, args, kwargs)
        arguments, leaves = flatten_arguments(args, kwargs)
        return self._signatures.get(method, arguments, specs), leaves

    def _make_op(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        from impala.py_process.ops import as_op

        signature, leaves = self._sign(method, args, kwargs)
        exchange = functools.partial(self._exchange, signature.call)
        outputs = as_op(exchange, leaves, signature.flat_specs, method)
        return signature.nest(outputs) if signature.flat_specs else outputs

    def _make_send_op(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        from impala.py_process.ops import as_op

        self._last_sent, leaves = self._sign(method, args, kwargs)
        return as_op(functools.partial(self._send, self._last_sent.call), leaves, [], "send")

    def _make_receive_op(self, name: str) -> Any:
        from impala.py_process.ops import as_op

        if (signature := self._last_sent) is None:
            raise ValueError("receive needs an earlier send, to know its result.")
        outputs = as_op(lambda _: self._receive(signature.call), [], signature.flat_specs, name)
        return signature.nest(outputs) if signature.flat_specs else outputs

    def _exchange(self, call: Call, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self._call_lock:
            self._send(call, arrays)
            return self._receive(call)

    def _send(self, call: Call, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._connect().submit(call, arrays)
        self._in_flight = call
        return []

    def _receive(self, call: Call) -> list[np.ndarray]:
        connection = self._connect()
        if self._in_flight is not call:
            raise ValueError(f"No call of {call.method} is in flight; send one first.")
        self._in_flight = None
        connection.drain()
        return [view.copy() for view in connection.result()]


def start_all(processes: Iterable[PyProcess]) -> None:
    """Starts processes in parallel. If one fails, all are closed."""
    processes = list(processes)
    try:
        for connection in [process._launch() for process in processes]:
            connection.wait_until_ready()
    except BaseException:
        close_all(processes)
        raise


def close_all(processes: Iterable[PyProcess], timeout: float = CLOSE_SECONDS) -> None:
    """Closes processes in parallel."""
    connections = [connection for process in processes if (connection := process._detach())]
    for connection in connections:
        connection.hang_up()
    deadline = time.monotonic() + timeout
    for connection in connections:
        connection.close(deadline - time.monotonic())


def _forget(process: Any) -> None:
    _started.discard(process)
    if process in _waiting:
        _waiting.remove(process)


def _current_list() -> list[Any]:
    tf = sys.modules.get("tensorflow")
    if tf is None or tf.compat.v1.executing_eagerly_outside_functions():
        return _waiting
    return _by_graph.setdefault(tf.compat.v1.get_default_graph(), [])


class PyProcessHook:
    """A context manager, and a hook for `tf.compat.v1`'s monitored sessions."""

    def __enter__(self) -> "PyProcessHook":
        self.begin()
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def begin(self) -> None:
        # Kept, since a started process that nobody holds is closed.
        self._held = list(dict.fromkeys([*_current_list(), *_waiting]))
        start_all(self._held)

    def end(self, session: Any = None) -> None:
        close_all([*_waiting, *_started])

    # The rest of SessionRunHook's interface. Inheriting it would import TensorFlow.

    def after_create_session(self, session: Any, coord: Any) -> None:
        pass

    def before_run(self, run_context: Any) -> None:
        pass

    def after_run(self, run_context: Any, run_values: Any) -> None:
        pass
