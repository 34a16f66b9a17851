"""Checks observations and action masks against their spaces, and explains any mismatch."""

import contextlib
import functools
import reprlib
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from impala.errors import UserError
from impala.specs.spaces import Part, flat_mask
from impala.specs.trajectory import Array, Nest

_MOST_SHOWN = 16  # Of an array's values, in a message.


class SpaceError(ValueError):
    """An environment gave a value that it should not have. The message is one line."""


def as_array(part: Part, observation: Nest, shape: tuple[int, ...]) -> np.ndarray:
    """Returns this part of an observation, if an array of `shape` and its dtype can hold it."""
    try:
        value = part.pick(observation)
    except (LookupError, TypeError):
        raise _misfit(part, "is missing from the observation", observation) from None
    try:
        values = np.asarray(value)
    except ValueError:
        raise _misfit(part, "has rows of different lengths", value) from None
    if values.shape != shape:
        raise _misfit(part, f"has the shape {values.shape}, not {shape}", value)
    dtype = part.space.dtype
    if values.dtype == dtype:
        return values
    if dtype.kind == "U":
        if all(isinstance(item, str | bytes) for item in values.flat):
            return values
        raise _misfit(part, "is not text", value)
    if values.dtype.kind == "O":  # As in a row of a table whose columns differ in type.
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            values = values.astype(float)
    if values.dtype.kind not in "biuf":
        raise _misfit(part, "is not made of real numbers", value)
    if dtype.kind == "f":
        return values
    with np.errstate(invalid="ignore"):
        converted = values.astype(dtype)
    if np.count_nonzero(differs := converted != values):
        raise _misfit(part, f"has a value that {dtype} cannot hold", _few(values, differs))
    return converted


def as_member(part: Part, observation: Nest) -> np.ndarray:
    """Returns a copy of this part of one observation in its dtype, or raises `SpaceError`."""
    values = as_array(part, observation, part.space.shape or ())
    if isinstance(part.space, spaces.Text):
        return values.astype(object)
    require_usable(part, values)
    return values.astype(part.space.dtype)


def as_batch(part: Part, observation: Nest) -> Any:
    """Returns a checked copy of this part of one observation, with a leading axis."""
    try:
        return as_member(part, observation)[None]
    except SpaceError as error:
        raise UserError(
            f"{error} The agent was trained on {part.space.shape or 'single'} values. Pass one "
            "observation, preprocessed as in training."
        ) from None


@functools.cache
def usable_range(dtype: np.dtype) -> tuple[Any, Any]:
    """Returns the least and the greatest value. A network reads every float as a float32."""
    if dtype.kind == "b":
        return False, True
    if dtype.kind == "f":
        limits = np.finfo(dtype if dtype.itemsize < 4 else np.float32)
        return limits.min, limits.max
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def bounds_of(space: Any) -> tuple[Any, Any]:
    """Returns the least and the greatest member of a numeric space, both finite."""
    match space:
        case spaces.Discrete():
            return space.start, space.start + (space.n - 1)
        case spaces.MultiDiscrete():
            return space.start, space.start + (space.nvec - 1)
        case spaces.MultiBinary():
            return 0, 1
    least, greatest = usable_range(space.dtype)
    return np.maximum(space.low, least), np.minimum(space.high, greatest)


def require_usable(part: Part, values: np.ndarray) -> None:
    """Refuses a choice outside its space, a NaN or an infinity. A Box may exceed its bounds."""
    space = part.space
    if not isinstance(space, spaces.Box):
        low, high = bounds_of(space)
        if np.count_nonzero(outside := (values < low) | (values > high)):
            raise _misfit(part, "is outside its space", _few(values, outside))
    elif space.dtype.kind == "f":
        finite = np.abs(values) <= usable_range(space.dtype)[1]
        if np.count_nonzero(finite) < finite.size:
            error = non_finite(part.name("observation"), _few(values, ~finite))
            raise SpaceError(f"{error} Its space is {one_line(space)}.")


def beyond_bounds(part: Part, values: np.ndarray) -> str:
    """Returns a warning if the values of a Box are not all within its bounds, and otherwise ""."""
    if not np.count_nonzero(outside := (values < part.space.low) | (values > part.space.high)):
        return ""
    error = _misfit(part, "is beyond its bounds", _few(values, outside))
    return f"{error} Such values are used as they are."


def as_flags(mask: Nest, options: int) -> np.ndarray:
    """Returns an action mask as one row of zeros and ones, or raises `SpaceError`."""
    try:
        flags = flat_mask(mask)
    except (TypeError, ValueError):
        flags = np.zeros(0)
    if len(flags) != options:
        raise SpaceError(
            f"The action mask has {len(flags)} flags: {one_line(mask)}. It needs {options}, one "
            "for each option of each Discrete or MultiDiscrete choice."
        )
    # Most masks are bytes, which Python checks faster than NumPy.
    is_plain = flags.itemsize == 1 and not flags.tobytes().strip(b"\0\1")
    if not is_plain and np.count_nonzero(wrong := (flags != 0) & (flags != 1)):
        raise SpaceError(
            f"The action mask is not made of flags: {one_line(_few(flags, wrong))}. Give 1 for "
            "an allowed action and 0 for a forbidden one."
        )
    return flags


def has_options(flags: np.ndarray, counts: Sequence[int]) -> Array:
    """Returns whether [..., options] flags leave something to pick in each choice, as [...]."""
    return np.logical_or.reduceat(flags, np.cumsum(counts) - counts, -1).all(-1)


def no_option(flags: np.ndarray) -> SpaceError:
    return SpaceError(
        f"The action mask forbids every option of a choice: {one_line(flags.astype(int))}. Allow "
        "at least one, such as doing nothing, or end the episode."
    )


def non_finite(name: str, value: Any) -> SpaceError:
    return SpaceError(f"Got a NaN or infinite {name}: {one_line(value)}.")


def _misfit(part: Part, problem: str, value: Any) -> SpaceError:
    return SpaceError(
        f"{part.name('observation')} {problem}: {one_line(value)}. Its space is "
        f"{one_line(part.space)}."
    )


def _few(values: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Returns the values to show in a message: all of a short array, or else the wrong ones."""
    return values if values.size <= _MOST_SHOWN else values[wrong]


def one_line(value: Any) -> str:
    """Returns a value or a space as short text, for a message."""
    is_numpy = isinstance(value, np.ndarray | np.generic | gymnasium.Space)
    with np.printoptions(threshold=_MOST_SHOWN, edgeitems=2):
        return " ".join((str(value) if is_numpy else reprlib.repr(value)).split())
