"""Paths as users type them, and the ones that a run picks by itself."""

import hashlib
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path

DEFAULT_RUNS = "runs"  # In the current folder.

_LONGEST_NAME = 100


def absolute(path: str) -> Path:
    # A shell leaves the tilde of --logdir=~/runs alone.
    return Path(os.path.abspath(os.path.expanduser(path)))


def default_logdir(level_name: str) -> Path:
    """Returns runs/LEVEL, with the level as one folder name whatever characters it has."""
    name = re.sub(r"[^\w.+-]+", "-", re.sub(r"\s*,\s*", "+", level_name), flags=re.ASCII)
    name = name.strip(".-")
    if not 0 < len(name) <= _LONGEST_NAME:
        digest = hashlib.sha256(os.fsencode(level_name)).hexdigest()[:8]
        name = f"{name[:_LONGEST_NAME]}{digest}"
    return absolute(DEFAULT_RUNS) / name


def unused(path: Path, may_replace: Callable[[Path], bool] = lambda _: False) -> Path:
    """Returns the first of `name.png`, `name-2.png`, ... that is free or may be replaced."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    choices = itertools.chain([path], numbered)
    return next(one for one in choices if not os.path.lexists(one) or may_replace(one))
