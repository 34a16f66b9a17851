"""Agents that play one episode at a time, in this process. Each name loads when first used."""

from typing import Any

from impala.agents.registry import MODULE_OF, find

__all__ = sorted(MODULE_OF)


def __getattr__(name: str) -> Any:
    if (found := find(name)) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return found
