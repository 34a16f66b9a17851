"""The simulators, and `FlowEnvironment`, which runs one of them as TensorFlow ops.

`base` defines what an environment and a family of levels provide, and `families` lists the
families. The names below are imported on first use, so a worker loads only its own simulator.
"""

import importlib
from typing import Any

_MODULES = {
    "FlowEnvironment": "flow",
    "StepOutput": "flow",
    "StepOutputInfo": "flow",
    "create_environment": "flow",
    "create_atari_environment": "flow",
    "PyProcessAtari": "atari",
    "PyProcessDmLab": "dmlab.environment",
    "PyProcessDoom": "doom",
    "PyProcessGym": "gym",
    "PyProcessPommerMan": "pommerman.level",
    "PyProcessCraftLab": "craft.level",
    "PyProcessExchEnv": "exchange.level",
}
# A star import must work without the extras.
__all__ = [name for name in _MODULES if name != "PyProcessPommerMan"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
