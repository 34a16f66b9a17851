"""Sends a class to a child without making the child import TensorFlow for `_tensor_specs`."""

import importlib
import importlib.util
import io
import pickle
import sys
import types
from typing import Any

import cloudpickle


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
