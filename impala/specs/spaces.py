"""Gymnasium spaces: their parts, the kinds that are supported, and their stored form."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tree
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from impala.errors import UserError
from impala.py_process.specs import ArraySpec
from impala.specs.trajectory import Array, Nest

_ACTION_KINDS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_OBSERVATION_KINDS = (*_ACTION_KINDS, spaces.Text)


class Spaces(NamedTuple):
    """An environment's observation and action spaces, and whether it gives action masks."""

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


class Part(NamedTuple):
    """One leaf of a space."""

    path: tuple[str | int, ...]  # The keys and indices that lead to it.
    space: Any

    def pick(self, value: Nest) -> Array:
        for key in self.path:
            value = value[key]
        return value

    def name(self, prefix: str) -> str:
        return "/".join([prefix, *map(str, self.path)])


def map_parts(
    function: Callable[[Part], Any], space: gymnasium.Space, path: tuple[str | int, ...] = ()
) -> Nest:
    """Returns a nest shaped like `space`. Keys are visited in sorted order, as in `tf.nest`."""
    if isinstance(space, spaces.Dict):
        return {key: map_parts(function, space[key], (*path, key)) for key in sorted(space.keys())}
    if isinstance(space, spaces.Tuple):
        return tuple(map_parts(function, child, (*path, i)) for i, child in enumerate(space))
    return function(Part(path, space))


def parts_of(space: gymnasium.Space) -> list[Part]:
    parts: list[Part] = []
    map_parts(parts.append, space)
    return parts


def continuous_values(space: gymnasium.Space) -> int:
    """Counts the values of all the Boxes in a space."""
    boxes = (part.space for part in parts_of(space) if isinstance(part.space, spaces.Box))
    return sum(math.prod(box.shape) for box in boxes)


def choice_counts(space: gymnasium.Space) -> list[int]:
    """Returns the size of each choice in an action space. A mask has one flag for each option."""
    counts = []
    for part in parts_of(space):
        if isinstance(part.space, spaces.Discrete):
            counts.append(int(part.space.n))
        elif isinstance(part.space, spaces.MultiDiscrete):
            counts += part.space.nvec.ravel().tolist()
    return counts


def flat_mask(mask: Nest) -> np.ndarray:
    """Takes one array of flags, or Gymnasium's nest of them with None for a Box."""
    if isinstance(mask, np.ndarray):
        return mask.ravel()
    return np.concatenate([part for part in tree.flatten(mask) if part is not None], axis=None)


def mask_key(observation: gymnasium.Space, action: gymnasium.Space, key: str) -> str | None:
    """Returns `key` if the observation has a mask under it. Refuses one that does not fit."""
    if not isinstance(observation, spaces.Dict) or key not in observation.spaces:
        return None
    options = sum(choice_counts(action))
    if observation[key].shape != (options,):
        raise UserError(
            f"The observation's {key} is {observation[key]}, but a mask for the actions {action} "
            f"has the shape ({options},). Fix it, or pass --action_mask_key='' to use no mask."
        )
    return key


def require_supported(name: str, observation: gymnasium.Space, action: gymnasium.Space) -> None:
    for role, space, kinds in (
        ("observations", observation, _OBSERVATION_KINDS),
        ("actions", action, _ACTION_KINDS),
    ):
        if (refused := _first_unsupported(space, kinds)) is not None:
            raise UserError(
                f"{name} has {role} of the space {refused}, which is not supported. Use "
                f"{', '.join(kind.__name__ for kind in kinds)}, or a Tuple or a Dict of those with "
                "text keys; --env_wrappers can convert it."
            )


def _first_unsupported(space: Any, kinds: tuple[type, ...]) -> gymnasium.Space | None:
    if isinstance(space, spaces.Tuple):
        children = list(space)
    elif isinstance(space, spaces.Dict) and all(isinstance(key, str) for key in space):
        children = list(space.values())
    else:
        return None if issubclass(type(space), kinds) and 0 not in (space.shape or ()) else space
    refused = (_first_unsupported(child, kinds) for child in children)
    return next((child for child in refused if child is not None), None if children else space)
