"""Finds what a setting such as `my_module:MyTorso` names, and decides whether it may be called.

Stored runs and agents hold such names, and may come from anyone. So a name must lead to the user's
own code, or to what `_KINDS` lists for its setting. Nothing else of the standard library, impala or
its dependencies is imported or called.
"""

import functools
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from impala.errors import UserError


class _Kind(NamedTuple):
    """What a setting may name beside the user's own code."""

    description: str
    modules: tuple[str, ...]  # May be imported, with their submodules.
    bases: tuple[str, ...] = ()  # Each is a package and a class whose subclasses may be called.
    functions: str = ""  # A pattern for the module:name of functions that may be called.


_GAMES = ("pettingzoo.AECEnv", "pettingzoo.ParallelEnv")
_POMMERMAN = "impala.environments.pommerman"
_BENCHMARKS = ("minigrid", "minatar", "gymnasium_robotics", "highway_env", "shimmy")
_KINDS = {
    "env_wrappers": _Kind(
        "a Gymnasium or PettingZoo wrapper class",
        ("gymnasium", "pettingzoo", "impala.agents.presets", *_BENCHMARKS),
        ("gymnasium.Wrapper", *_GAMES),
        r"impala\.agents\.presets:(scale_to_bounds|stack_frames|subtract_frames)",
    ),
    "torso": _Kind(
        "a Sonnet module",
        ("sonnet", "keras", "tensorflow.keras"),
        ("sonnet.Module", "keras.Layer"),
    ),
    "algorithm": _Kind("an Algorithm", ("impala.learner.algorithms",), ("impala.Algorithm",)),
    "opponents": _Kind("Pommerman's SimpleAgent", (_POMMERMAN,), ("impala.SimpleAgent",)),
    # Only a game's module has a function called, which is its `env` or `parallel_env`.
    "level_name": _Kind(
        "a module of environments",
        ("gymnasium", "ale_py", "vizdoom", "pettingzoo", "mpe2", _POMMERMAN, *_BENCHMARKS),
        _GAMES,
        r"(pettingzoo|mpe2)\..*",
    ),
    "a level's class or function": _Kind("an id that is registered with Gymnasium", ()),
    "callbacks": _Kind("a subclass of impala.Callback", ()),
    "call_environments": _Kind("set_wrapper_attr with a number", ()),
    "hash_function": _Kind(
        "a task's hash_function",
        ("impala.agents.rock_paper_scissors",),
        functions=r"impala\.agents\.rock_paper_scissors:number_state",
    ),
    "a wrapper's state": _Kind("a RunningMeanStd", ("gymnasium",), ("gymnasium.RunningMeanStd",)),
}
_LISTED_PACKAGES = {home.partition(".")[0] for kind in _KINDS.values() for home in kind.modules}


def check_name(name: str, setting: str) -> None:
    """Refuses a name that cannot or may not be imported, without running any of it."""
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise UserError(f"{setting} takes the form my_module:name, not {name!r}.")
    package = module.partition(".")[0]
    if package == "__main__":
        raise UserError(f"Move {attribute} into a module: {setting} cannot name the main script.")
    if importlib.util.find_spec(package) is None:
        raise UserError(
            f"Cannot import {module} for {setting}. Install it, or add its folder to PYTHONPATH."
        )
    check_module(module, name, setting)


def resolve(name: str, setting: str, allow_main: bool = False) -> Any:
    """Returns what `name` leads to, if it may be called. Only agents may name `__main__`."""
    module, _, attribute = name.partition(":")
    if not (allow_main and module == "__main__"):
        check_name(name, setting)
    try:
        found = importlib.import_module(module)
        for part in attribute.split("."):
            if isinstance(found, ModuleType):  # Its attributes may be imported on demand.
                check_module(found.__name__, name, setting)
            found = getattr(found, part)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Cannot load {name} for {setting}: {type(error).__name__}: {error}"
        ) from error
    check_callable(found, name, setting)
    return found


def check_module(module: str, name: str, setting: str) -> None:
    """Refuses a module that `setting` may not import, since importing one can run a program."""
    is_listed = any(f"{module}.".startswith(f"{home}.") for home in _KINDS[setting].modules)
    if module == "__main__" or (is_listed and "__main__" not in module):
        return
    parts = module.split(".")
    for count in range(1, len(parts) + 1):
        # Only a namespace package, which has no code, is imported on the way to the next part.
        if (spec := importlib.util.find_spec(".".join(parts[:count]))) is None:
            return
        if spec.origin:
            return _refuse(_library(module, spec.origin), name, setting)


def check_callable(found: Any, name: str, setting: str) -> None:
    """Refuses what `setting` may not call. It goes by where that is defined, not by `name`."""
    kind = _KINDS[setting]
    while isinstance(found, functools.partial) or inspect.ismethod(found):
        found = found.func if isinstance(found, functools.partial) else found.__func__
    for base in found.__mro__ if isinstance(found, type) else ():
        if f"{base.__module__.partition('.')[0]}.{base.__name__}" in kind.bases:
            return
    module = _module_of(found)
    if re.fullmatch(kind.functions, f"{module}:{getattr(found, '__name__', '')}"):
        return
    library = _library_of(module)
    if library and hasattr(found, "__wrapped__"):  # A decorator, such as functools.cache.
        return check_callable(inspect.unwrap(found), name, setting)
    _refuse(library, name, setting)


def check_arguments(env_id: str, keys: Iterable[str]) -> None:
    """Refuses the env_kwargs with which a dependency's environment would start any program."""
    for key in keys if "vizdoom" in env_id.lower() else ():
        if re.search("vizdoompath|configfile|gameargs", key.lower().replace("_", "")):
            raise UserError(
                f"The env_kwargs key {key} chooses what {env_id} runs, which a stored setting must "
                "not do. Register an id with it in a module of your own."
            )


def is_own(cls: type) -> bool:
    """Returns whether a class is the user's: not of Python, impala or one of its dependencies."""
    return _library_of(cls.__module__) is None


def _refuse(library: str | None, name: str, setting: str) -> None:
    if library:
        raise UserError(
            f"Cannot load {name} for {setting}: it belongs to {library}, which a stored name must "
            f"not run. Name your own code, which may call it, or {_KINDS[setting].description}."
        )


def _module_of(found: Any) -> str:
    if inspect.isfunction(found):  # Decorators copy `__module__` from other functions.
        return found.__globals__.get("__name__", "builtins")
    is_named = isinstance(found, type) or inspect.isroutine(found)
    return getattr(found if is_named else type(found), "__module__", None) or "builtins"


def _library_of(module: str) -> str | None:
    if module == "__main__":
        return None
    # The submodules of an extension have no file of their own.
    loaded = (sys.modules.get(name) for name in (module, module.partition(".")[0]))
    files = filter(None, (getattr(one, "__file__", None) for one in loaded))
    return _library(module, next(files, "built-in"))


@functools.cache
def _library(module: str, file: str) -> str | None:
    """Names the library that has this module in this file. The user's own code has none."""
    package, path = module.partition(".")[0], Path(file).resolve()
    if package in _LISTED_PACKAGES:
        return package
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if file in ("built-in", "frozen") or (path.is_relative_to(standard) and not is_installed):
        return "Python's standard library"
    # Reading what is installed is slow, so only code in a folder of installed packages pays for it.
    roots = [root for root in Path(file).parents if str(root) in map(os.path.abspath, sys.path)]
    for root in roots:
        if any(root.glob("*.*-info")):
            return _dependency_with(Path(file).relative_to(root).as_posix(), root, package)
    return None


def _dependency_with(file: str, root: Path, package: str) -> str | None:
    from importlib import metadata

    for installed in metadata.distributions(path=[str(root)]):
        if record := installed.read_text("RECORD"):
            has_file = f"\n{file}," in f"\n{record}"
        else:  # Some systems' packages list no files.
            has_file = package in (installed.read_text("top_level.txt") or "").split()
        if has_file and _is_required(installed.name):
            return installed.name
    return None


def _is_required(distribution: str) -> bool:
    """Whether impala requires it, directly or not, with any of impala's extras."""
    from importlib import metadata

    # Python brings pip along.
    waiting, seen = [("impala", ".+"), ("pip", "")], set()
    while waiting:
        name, extra = entry = waiting.pop(0)
        if name == _normalized(distribution):
            return True
        if entry in seen:
            continue
        seen.add(entry)
        try:
            installed = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            if name == "impala":  # A bare checkout does not say, so any package may be.
                return True
            continue
        # `requires` would parse each package's whole description.
        text = installed.read_text("METADATA")
        lines = re.findall(r"^Requires-Dist: (.*)", text, re.M) if text else installed.requires
        for line in map(_normalized, lines or ()):
            if "extra" not in line.partition(";")[2] or re.search(f"== *['\"]{extra}['\"]", line):
                required, extras = re.findall(r"^([\w-]+) *(?:\[(.*?)\])?", line)[0]
                waiting += [(required, wanted.strip()) for wanted in extras.split(",")]
    return False


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
