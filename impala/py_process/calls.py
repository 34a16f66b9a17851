"""The protocol between parent and child: requests, replies, pickling and reading the pipes."""

import dataclasses
import importlib
import importlib.util
import io
import os
import pickle
import select
import struct
import sys
import time
import types
from typing import Any

import cloudpickle

from impala.py_process.mailbox import Mailbox
from impala.py_process.specs import Branch, Leaf, flatten_checked

# A request is one of these on a pipe: the number of a declared call, whose arguments wait in the
# mailbox, or minus the size of a pickle that follows. The first pickle is the constructor; each
# later one declares the next call.
REQUEST = struct.Struct("q")

# A reply is one byte on another pipe, so the parent never unpickles. After FAILED comes a JSON
# report that runs to the end of the pipe.
READY, DONE, FAILED = b"R", b"D", b"F"
_SPIN_SECONDS = 200e-6
_READS_BETWEEN_TRIES = 100


@dataclasses.dataclass(frozen=True)
class Call:
    """One kind of call, which the parent declares once and the child then runs on request."""

    method: str
    arguments: int | tuple[tuple, dict]  # A count if flat and positional, else (args, kwargs).
    result: Leaf | Branch | None  # None if the method has no result.

    def run(self, target: Any, mailbox: Mailbox) -> None:
        """Replaces the arguments in the mailbox with the result."""
        method = getattr(target, self.method)
        if self.arguments == 0:
            result = method()
        else:
            # Copies, because the method may keep its arguments while the mailbox moves on.
            values = [array.copy() if array.ndim else array[()] for array in mailbox.read()]
            if isinstance(self.arguments, int):
                result = method(*values)
            else:
                import tree  # Few workers need it.

                args, kwargs = tree.unflatten_as(self.arguments, values)
                result = method(*args, **kwargs)
        mailbox.write([] if self.result is None else flatten_checked(self.result, result))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A class that travels by value would bring along everything that this method names.
        if isinstance(value, types.FunctionType) and value.__name__ == "_tensor_specs":
            return str, ("_tensor_specs runs only in the parent",)
        return super().reducer_override(value)


class _TensorFlowOnDemand(types.ModuleType):
    """Answers a module's `import tensorflow as tf`, and imports the real one if `tf` is used."""

    def __getattr__(self, name: str) -> Any:
        if name == "__file__":  # Tools that scan every module ask for this.
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module("tensorflow"), name)

    def withdraw(self) -> None:
        if sys.modules.get("tensorflow") is self:
            del sys.modules["tensorflow"]


def pack(value: Any) -> bytes:
    """Pickles a value for a child, without `_tensor_specs`, which may need TensorFlow."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def unpack(payload: bytes) -> Any:
    """Loads what this process's own parent packed."""
    stand_in = _TensorFlowOnDemand("tensorflow")
    stand_in.__spec__ = importlib.util.find_spec("tensorflow")
    sys.modules.setdefault("tensorflow", stand_in)
    try:
        return pickle.loads(payload)
    finally:
        stand_in.withdraw()


class PipeReader:
    """Reads from a pipe, polling briefly before it blocks.

    Waking a sleeping core can cost more than a whole quick call. After a poll that finds nothing,
    the next reads block at once, so slow calls waste almost no CPU time.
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
