"""Loads the user's own code from a path, as in `path/to/file.py:MyEnv`."""

import functools
import hashlib
import importlib.util
import os
import re
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

from impala.config.paths import absolute
from impala.errors import UserError

# Of any Python on the machine: its standard library and its installed packages.
_LIBRARY_FOLDER = re.compile(r"/lib\w*/python\d[\w.]*/|/(site|dist)-packages/")


def file_in(name: str) -> str:
    """Returns the path in `path/to/file.py:name`, or "" for a name of any other form."""
    path = name.rpartition(":")[0]
    return path if path.endswith(".py") else ""


def with_absolute_files(names: str) -> str:
    """Rewrites a comma-separated list so that it means the same in any directory."""
    if not any(file_in(name) for name in names.split(",")):
        return names
    return ",".join(_with_absolute_file(name.strip()) for name in names.split(","))


def _with_absolute_file(name: str) -> str:
    if not (file := file_in(name)):
        return name
    if "," in str(path := absolute(file)):
        raise UserError(f"A comma separates levels, so {path} cannot be one. Move the file.")
    return f"{path}{name.removeprefix(file)}"


def check_file(file: str) -> Path:
    """Returns where the file really is. Refuses one that a stored name must not run."""
    path = absolute(file).resolve()
    if not os.path.isfile(path):
        raise UserError(f"There is no file {absolute(file)}. Check the path, or put the file back.")
    homes = sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"), Path(__file__).parents[1]
    is_in_a_home = any(path.is_relative_to(Path(home).resolve()) for home in homes)
    if is_in_a_home or _LIBRARY_FOLDER.search(str(path)):
        raise UserError(
            f"{path} belongs to Python or an installed package, which a stored path must not run. "
            "Name a file of your own, or write an installed module as my_module:MyEnv."
        )
    return path


def import_file(file: str) -> ModuleType:
    """Runs the file once in a process. It can import its neighbours, as a script can."""
    return _import(check_file(file))


@functools.cache
def _import(path: Path) -> ModuleType:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that no neighbour hides a library.
    importlib.invalidate_caches()
    if path.stem.isidentifier() and path.stem != "__main__":
        found = importlib.util.find_spec(path.stem)
        if found and found.origin and Path(found.origin).resolve() == path:
            return importlib.import_module(path.stem)
    # Its own name is taken, as with code.py, or is none, as with my-env.py.
    name = f"_user_file_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
