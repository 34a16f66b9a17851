"""Finds and loads the DeepMind Lab engine, which is often not installed."""

import functools
import importlib
import importlib.util
import os
from pathlib import Path
from types import ModuleType

from impala.errors import UserError

_MODULE = "deepmind_lab"
_INSTRUCTIONS = "https://github.com/google-deepmind/lab, following python/pip_package/README.md"


def is_installed() -> bool:
    """Looks for the engine without loading it."""
    spec = importlib.util.find_spec(_MODULE)
    # Any folder of that name, such as a source checkout, is found as a package with no origin.
    return spec is not None and spec.origin is not None


def require_engine(level: str) -> None:
    if not is_installed():
        raise UserError(
            f"{level} needs the DeepMind Lab engine ({_MODULE}), which is not installed and is "
            f"not on PyPI. Build it from {_INSTRUCTIONS} there, or try --level_name=doom_basic, "
            "a 3D level that needs no build."
        )


def load_engine(level: str) -> ModuleType:
    require_engine(level)
    # Mesa's render threads save no CPU time when each core already has engines to run, and they
    # hang any child that is forked while an engine is live.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    spec = importlib.util.find_spec(_MODULE)
    assert spec and spec.origin
    library = Path(spec.origin).with_name(f"{_MODULE}.so")
    try:
        # The wheel's __init__.py only loads this library, but with modules that Python has lost.
        if spec.submodule_search_locations and library.is_file():
            return _load_library(library)
        return importlib.import_module(_MODULE)
    except Exception as error:
        reason = " ".join(str(error).split())
        raise UserError(
            f"The DeepMind Lab engine in {library.parent} cannot be loaded: {reason}. Install any "
            f"system library that this names, or build it again with this Python and this NumPy, "
            f"from {_INSTRUCTIONS} there."
        ) from None


@functools.cache
def _load_library(path: Path) -> ModuleType:
    """The engine finds its assets beside the path that it was loaded from."""
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
