"""Scripted opponents that can play any game: random, constant, or a user's class."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from impala.config.opponents import SCHEMES
from impala.config.user_code import resolve
from impala.errors import UserError, suggestion
from impala.specs.spaces import choice_counts, flat_mask, map_parts, parts_of
from impala.specs.trajectory import Nest

Act = Callable[[Nest, Nest], Nest]  # From an observation and a mask, or None, to an action.

_KNOWN = ("random", "naive", *SCHEMES)


def common_script(name: str, space: Any, random: np.random.Generator) -> Act:
    if name == "random":
        return _at_random(space, random)
    if name.startswith("constant:"):
        return _constant(name, space)
    if ":" in name:
        player = resolve(name, "opponents")()
        return lambda observation, _: player.act(observation)
    raise UserError(
        f"This game has no opponent {name}.{suggestion(name, _KNOWN)} Pick from "
        f"{', '.join(_KNOWN)}, constant:N, run:FOLDER and my_module:MyPlayer."
    )


def _at_random(space: Any, random: np.random.Generator) -> Act:
    counts = choice_counts(space)

    def act(_: Nest, mask: Nest) -> Nest:
        flags = np.ones(sum(counts)) if mask is None else flat_mask(mask)
        choices = iter(np.split(flags, np.cumsum(counts[:-1], dtype=int)))

        def choose() -> int:
            allowed = next(choices).nonzero()[0]
            return allowed[random.integers(len(allowed))] if len(allowed) else 0

        def draw(leaf: Any) -> Nest:
            # A space does not contain a value of a wider dtype than its own.
            if isinstance(leaf, spaces.Discrete):
                return (leaf.start + choose()).astype(leaf.dtype)
            if isinstance(leaf, spaces.MultiDiscrete):
                chosen = np.reshape([choose() for _ in leaf.nvec.flat], leaf.shape)
                return (leaf.start + chosen).astype(leaf.dtype)
            leaf.seed(int(random.integers(2**31)))
            return leaf.sample()

        return map_parts(lambda part: draw(part.space), space)

    return act


def _constant(name: str, space: Any) -> Act:
    try:
        value = float(name.partition(":")[2])
        action = map_parts(
            lambda part: np.full(part.space.shape, value, part.space.dtype)[()], space
        )
        is_exact = value.is_integer() or all(p.space.dtype.kind == "f" for p in parts_of(space))
    except (ValueError, OverflowError):
        raise UserError(f"The opponent {name} needs a number, as in constant:0.") from None
    if action not in space or not is_exact:
        raise UserError(f"The opponent {name} plays no action of {space}. Pick one that is.")
    return lambda *_: action
