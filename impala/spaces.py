"""Takes nested Gymnasium spaces apart and puts their values together. No TensorFlow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tree
from gymnasium import spaces

from impala.errors import UserError
from impala.trajectory import Array, Nest

_ACTION_KINDS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_OBSERVATION_KINDS = (*_ACTION_KINDS, spaces.Text)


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


def as_batch(part: Part, observation: Nest) -> Any:
    """Returns a checked copy of this part of one observation, with a leading axis."""
    try:
        values = np.array(part.pick(observation), part.space.dtype)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"Cannot read {part.name('observation')}: {error!r}.") from None
    if values.shape != (part.space.shape or ()):
        raise UserError(
            f"{part.name('observation')} has the shape {values.shape}, but the agent was trained "
            f"on {part.space.shape}. Pass one observation, preprocessed as in training."
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UserError(f"{part.name('observation')} has a NaN or an infinity: {values}.")
    return values[None].astype(object) if values.dtype.kind in "SU" else values[None]
