"""Finding and loading the engine, which is built from source and so is often absent."""

import importlib
import importlib.util
import os
from types import ModuleType

from impala.errors import UserError

_MODULE = "deepmind_lab"


def is_installed() -> bool:
    """Looks for the engine without loading it."""
    spec = importlib.util.find_spec(_MODULE)
    # Any folder of that name, such as a source checkout, is found as a package with no origin.
    return spec is not None and spec.origin is not None


def require_engine(level: str) -> None:
    if not is_installed():
        raise UserError(
            f"{level} needs the DeepMind Lab engine ({_MODULE}), which is not installed and is "
            "not on PyPI. Build it from https://github.com/google-deepmind/lab, following "
            "python/pip_package/README.md there, or try --level_name=doom_basic, a 3D level "
            "that needs no build."
        )


def load_engine(level: str) -> ModuleType:
    require_engine(level)
    # Mesa's render threads save no CPU time when each core already has engines to run, and they
    # hang any child that is forked while an engine is live.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    return importlib.import_module(_MODULE)
