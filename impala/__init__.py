"""An IMPALA actor-learner trainer. Workers import this file, so it stays light."""

import importlib
from typing import Any

from impala.config.schema import Config
from impala.errors import RunError, UserError
from impala.result import Result

__all__ = ["Config", "Result", "RunError", "UserError", "load"]


def __getattr__(name: str) -> Any:
    if name != "load":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("impala.runs.load").load
