"""What a level shows and accepts: as Gymnasium spaces, as JSON and as array specs."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple

from impala.py_process.specs import ArraySpec
from impala.trajectory import Nest


class Spaces(NamedTuple):
    observation: gymnasium.Space
    action: Discrete
    has_action_mask: bool

    def to_json(self) -> dict[str, Any]:
        """Keeps what a network depends on. Of a Box's bounds, that is only the top of bytes."""
        return {
            "observation": _describe(self.observation),
            "action": _describe(self.action),
            "has_action_mask": self.has_action_mask,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        return cls(_build(data["observation"]), _build(data["action"]), data["has_action_mask"])

    def __str__(self) -> str:
        masked = " masked" if self.has_action_mask else ""
        return f"observations {_summary(self.observation)} and {self.action.n}{masked} actions"


def array_specs(space: Any, leading_shape: tuple[int, ...] = ()) -> Nest:
    """Returns the nest of `ArraySpec` that holds values of `space`."""
    if isinstance(space, Dict):
        return {key: array_specs(part, leading_shape) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(array_specs(part, leading_shape) for part in space.spaces)
    if isinstance(space, Text):
        return ArraySpec(leading_shape, str)
    return ArraySpec((*leading_shape, *space.shape), space.dtype)


def _describe(space: Any) -> dict[str, Any]:
    match space:
        case Box():
            box = {"kind": "box", "shape": list(space.shape), "dtype": str(space.dtype)}
            return box | ({"high": int(space.high.max())} if space.dtype == np.uint8 else {})
        case Discrete():
            size, start = int(space.n), int(space.start)
            return {"kind": "discrete", "n": size, "start": start, "dtype": str(space.dtype)}
        case Text():
            return {"kind": "text", "max_length": space.max_length}
        case Tuple():
            return {"kind": "tuple", "parts": [_describe(part) for part in space.spaces]}
        case Dict():
            return {"kind": "dict", "parts": {key: _describe(part) for key, part in space.items()}}
    raise TypeError(f"Unsupported space {space}.")


def _build(data: dict[str, Any]) -> Any:
    match data["kind"]:
        case "box":
            dtype: Any = np.dtype(data["dtype"])
            low, high = _widest_bounds(dtype)
            return Box(low, data.get("high", high), tuple(data["shape"]), dtype)
        case "discrete":
            return Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "text":
            return Text(data["max_length"], min_length=0)
        case "tuple":
            return Tuple([_build(part) for part in data["parts"]])
        case "dict":
            return Dict({key: _build(part) for key, part in data["parts"].items()})
    raise ValueError(f"Unknown kind of space {data['kind']}.")


def _widest_bounds(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)


def _summary(space: Any) -> str:
    if isinstance(space, Dict):
        return "{" + ", ".join(f"{key}: {_summary(part)}" for key, part in space.items()) + "}"
    if isinstance(space, Tuple):
        return "(" + ", ".join(map(_summary, space.spaces)) + ")"
    if isinstance(space, Box):
        top = f" up to {space.high.max()}" if space.dtype == np.uint8 else ""
        return f"{space.dtype}{list(space.shape)}{top}"
    return "text" if isinstance(space, Text) else str(space)
