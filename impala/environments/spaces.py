"""What a level shows and accepts: as Gymnasium spaces, as JSON and as array specs."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from impala.py_process.specs import ArraySpec
from impala.spaces import map_parts
from impala.trajectory import Nest


class Spaces(NamedTuple):
    observation: gymnasium.Space
    action: gymnasium.Space
    has_action_mask: bool  # In `info`.

    def to_json(self) -> dict[str, Any]:
        """Keeps what a network depends on. Of an observation's bounds, that is the top of bytes."""
        return {
            "observation": _describe(self.observation, bounds=False),
            "action": _describe(self.action, bounds=True),
            "has_action_mask": self.has_action_mask,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        return cls(_build(data["observation"]), _build(data["action"]), data["has_action_mask"])

    def __str__(self) -> str:
        masked = " masked" if self.has_action_mask else ""
        actions = f"{masked} actions {self.action}"
        if isinstance(self.action, Discrete) and not self.action.start:
            actions = f" {self.action.n}{masked} actions"
        return f"observations {_summary(self.observation)} and{actions}"


def array_specs(space: gymnasium.Space) -> Nest:
    """Returns the nest of `ArraySpec` that holds a value of `space`."""
    return map_parts(lambda part: ArraySpec(part.space.shape or (), part.space.dtype), space)


def _describe(space: Any, bounds: bool) -> dict[str, Any]:
    match space:
        case Box():
            box = {"kind": "box", "shape": list(space.shape), "dtype": str(space.dtype)}
            if bounds:
                return box | {"bounds": [space.low.tolist(), space.high.tolist()]}
            return box | ({"high": int(space.high.max())} if space.dtype == np.uint8 else {})
        case Discrete():
            size, start = int(space.n), int(space.start)
            return {"kind": "discrete", "n": size, "start": start, "dtype": str(space.dtype)}
        case MultiDiscrete():
            counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"kind": "multi_discrete", **counts, "dtype": str(space.dtype)}
        case MultiBinary():
            return {"kind": "multi_binary", "shape": list(space.shape)}
        case Text():
            return {"kind": "text", "max_length": space.max_length}
        case Tuple():
            return {"kind": "tuple", "parts": [_describe(part, bounds) for part in space.spaces]}
        case Dict():
            parts = {key: _describe(part, bounds) for key, part in space.items()}
            return {"kind": "dict", "parts": parts}
    raise TypeError(f"Unsupported space {space}.")


def _build(data: dict[str, Any]) -> Any:
    match data["kind"]:
        case "box":
            dtype: Any = np.dtype(data["dtype"])
            if "bounds" in data:
                lows, highs = (np.array(bound, dtype) for bound in data["bounds"])
                return Box(lows, highs, dtype=dtype)
            low, high = widest_bounds(dtype)
            return Box(low, data.get("high", high), tuple(data["shape"]), dtype)
        case "discrete":
            return Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "multi_discrete":
            return MultiDiscrete(data["nvec"], data["dtype"], start=data["start"])
        case "multi_binary":
            return MultiBinary(data["shape"])
        case "text":
            return Text(data["max_length"], min_length=0)
        case "tuple":
            return Tuple([_build(part) for part in data["parts"]])
        case "dict":
            return Dict({key: _build(part) for key, part in data["parts"].items()})
    raise ValueError(f"Unknown kind of space {data['kind']}.")


def widest_bounds(dtype: np.dtype) -> tuple[float, float]:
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
