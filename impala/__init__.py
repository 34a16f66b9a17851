"""An IMPALA actor-learner trainer. Workers import this file, so it stays light."""

import importlib
from typing import Any

from impala.config.schema import Config
from impala.errors import RunError, UserError
from impala.result import Result

__all__ = ["Callback", "Config", "Result", "Run", "RunError", "UserError", "load"]

_HOMES = {"Callback": "callbacks", "Run": "callbacks", "load": "load"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"impala.runs.{_HOMES[name]}"), name)
