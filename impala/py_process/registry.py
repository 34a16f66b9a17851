"""Remembers processes for `PyProcessHook`."""

import sys
import weakref
from typing import Any

# Held until started, since a caller may keep no reference. Once started, dropping one closes it.
_waiting: list[Any] = []
_started: weakref.WeakSet = weakref.WeakSet()
# A process made in a v1 graph belongs to it, and starts again with each of its sessions.
_by_graph: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def add(process: Any) -> None:
    _current_list().append(process)


def mark_started(process: Any) -> None:
    mark_closed(process)
    _started.add(process)


def mark_closed(process: Any) -> None:
    _started.discard(process)
    if process in _waiting:
        _waiting.remove(process)


def to_start() -> list[Any]:
    return list(dict.fromkeys([*_current_list(), *_waiting]))


def to_close() -> list[Any]:
    return [*_waiting, *_started]


def _current_list() -> list[Any]:
    tf = sys.modules.get("tensorflow")
    if tf is None or tf.compat.v1.executing_eagerly_outside_functions():
        return _waiting
    return _by_graph.setdefault(tf.compat.v1.get_default_graph(), [])
