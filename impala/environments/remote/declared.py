"""Spaces as a config declares them, since the protocol carries none."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from impala.config import Config
from impala.environments.base import Recipe
from impala.environments.families import find_levels, preset
from impala.environments.spaces import widest_bounds
from impala.errors import UserError

_FORMS = (
    "{n: 2}, {nvec: [3, 2]}, {shape: [4]} with any of dtype, low and high, or {parts: {NAME: ...}}"
)


def declared_space(name: str, declaration: Mapping[str, Any]) -> spaces.Space:
    try:
        return _build(declaration)
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{name} is {declaration}: {error}. Write {_FORMS}.") from None


def with_declared_space(server: Recipe, config: Config) -> Recipe:
    """Adds `declared`: the observation space with its bounds, or a level that has it."""
    if config.observation_space:
        declared: Any = declared_space("observation_space", config.observation_space)
    else:
        other = Config(level_name=config.spaces_from).over(preset(config.spaces_from))
        declared = find_levels(other, is_test=False).recipes[0]
    return server._replace(kwargs=server.kwargs | {"declared": declared})


def _build(declaration: Mapping[str, Any]) -> spaces.Space:
    match {str(key).lower(): value for key, value in declaration.items()}:
        case {"n": count, **rest} if not rest:
            return spaces.Discrete(count)
        case {"nvec": counts, **rest} if not rest:
            return spaces.MultiDiscrete(counts)
        case {"parts": parts, **rest} if not rest:
            return spaces.Dict({key: _build(part) for key, part in parts.items()})
        case {"shape": shape, **rest} if rest.keys() <= {"dtype", "low", "high"}:
            return _box(tuple(shape) if isinstance(shape, list | tuple) else (shape,), **rest)
    raise ValueError("these keys describe no space")


def _box(shape: tuple[int, ...], dtype: Any = "float32", **bounds: Any) -> spaces.Box:
    dtype = np.dtype(dtype)
    if dtype.kind not in "iuf":
        raise ValueError(f"{dtype} is no type of number")
    low, high = (
        np.broadcast_to(bounds.get(name, default), shape).astype(dtype)
        for name, default in zip(("low", "high"), widest_bounds(dtype), strict=True)
    )
    return spaces.Box(low, high, shape, dtype)
