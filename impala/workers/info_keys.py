"""Reads the numbers that `--info_keys` asks for."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from impala.environments.base import Info

_MOST_LISTED = 50


class InfoReader:
    """Reports each key when it first holds a number and, while one is lacking, those that exist."""

    def __init__(self, keys: Sequence[str], report: Callable[[str, str], None]) -> None:
        self._keys, self._report = keys, report
        self._lacking, self._listed = set(keys), set[str]()

    def read(self, info: Info) -> dict[str, float]:
        """Returns the keys that hold one finite number. `a.b` also names `info["a"]["b"]`."""
        values = ((key, _as_number(_look_up(info, key))) for key in self._keys)
        found = {key: value for key, value in values if math.isfinite(value)}
        for key in self._lacking.intersection(found):
            self._lacking.remove(key)
            self._report("found_keys", key)
        for key in _dotted_keys(info) if self._lacking else ():
            if len(self._listed) == _MOST_LISTED:
                break
            if key not in self._listed:
                self._listed.add(key)
                self._report("existing_keys", key)
        return found


def _look_up(info: Any, key: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    if key in info:
        return info[key]
    outer, dot, inner = key.partition(".")
    return _look_up(info.get(outer), inner) if dot else None


def _as_number(value: Any) -> float:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return float(value) if isinstance(value, numbers.Real) else math.nan


def _dotted_keys(info: Info, prefix: str = "") -> Iterator[str]:
    for key, value in info.items():
        if isinstance(value, Mapping) and prefix.count(".") < 3:  # It may hold itself.
            yield from _dotted_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"
