"""Calls of the environments' own methods, such as a curriculum makes.

They form a log in shared memory. An environment that is built later gets all of it, so every
environment of a run has had the same calls in the same order, whatever has been restarted.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from impala.config.user_code import check_callable
from impala.errors import UserError
from impala.py_process import ArraySpec
from impala.py_process.exchange import SharedArrays

MOST_CALL_BYTES = 2**25

_SETTER = "set_wrapper_attr"


def encode_call(method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Returns the call as one line of JSON, which is also how a checkpoint keeps it."""
    if not (isinstance(method, str) and method.isidentifier()) or method.startswith("_"):
        raise UserError(f"call_environments takes the name of a public method, not {method!r}.")
    try:
        return json.dumps([method, args, kwargs], default=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"The arguments of {method} are stored with the run, so they can only be numbers, "
            "text, lists and dicts."
        ) from None


class CallLog:
    """The trainer writes it, and the workers that inherit `memory` read it."""

    def __init__(self, num_workers: int) -> None:
        specs = [ArraySpec([num_workers], np.int64), ArraySpec([MOST_CALL_BYTES], np.uint8)]
        self.memory = SharedArrays(specs)
        self.count = self._size = 0

    def catch_up(self, calls: Sequence[str]) -> None:
        """Takes all the run's calls, and appends those that are new."""
        if new := calls[self.count :]:
            data = np.frombuffer("".join(f"{call}\n" for call in new).encode(), np.uint8)
            self.memory.arrays[1][self._size : self._size + len(data)] = data
            self.count, self._size = self.count + len(new), self._size + len(data)

    def release(self, workers: np.ndarray) -> None:
        """Lets idle workers see the new calls, so that timing does not decide at which step."""
        if self._size:
            self.memory.arrays[0][workers] = self._size

    def released(self, worker: int) -> int:
        """Returns how many bytes the worker may read."""
        return self.memory.arrays[0].item(worker)

    def read(self, start: int, end: int) -> list[bytes]:
        return self.memory.arrays[1][start:end].tobytes().splitlines()


def make_call(env: Any, call: bytes) -> None:
    """`env` is of Gymnasium or PettingZoo. A stored call may come from anyone."""
    method, args, kwargs = json.loads(call)
    if method != _SETTER:
        found = getattr(_owner(env, method), method)
        check_callable(found, method, "call_environments")
        found(*args, **kwargs)
    elif len(args) == 2 and isinstance(args[1], int | float) and not kwargs:
        setattr(_owner(env, args[0]), *args)
    else:
        raise UserError(f"{_SETTER} takes a name and a number. For more, write a method.")


def _owner(env: Any, name: str) -> Any:
    """Returns the outermost of an environment's wrappers that has this attribute, or itself."""
    inner = env
    while isinstance(inner, gymnasium.Wrapper) and not hasattr(inner, name):
        inner = inner.env
    for owner in inner, getattr(inner, "unwrapped", None):
        if not name.startswith("_") and hasattr(owner, name):
            return owner
    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    hint = " It is the level's vector form: try --native_vector_env=false." * is_vector
    raise UserError(f"The environment has no public {name}.{hint}")
