"""Checks the observations, rewards and metrics that a client sends."""

import math
import re
import reprlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from impala.client.wire import ScaledPixels
from impala.specs.spaces import Part, choice_counts, parts_of
from impala.specs.values import bounds_of, has_options, no_option, one_line, usable_range

# Far larger numbers overflow a loss, and one client would end the run for all.
LARGEST = 1e7
_SMALL = 2**16  # So many values are quick to check, even if the shape then proves wrong.
MAX_IN_A_REQUEST = MAX_NAMES_OF_A_CLIENT = 64
MAX_NAMES = 1024
MAX_SAMPLES = 2**16
_NAME = re.compile(r"[^\x00-\x1f\ud800-\udfff]{1,128}")
_BUCKETS = 30
_LARGEST_Y, _LARGEST_X = 1e38, 2**53

# The name, the x or None, and a number or a histogram's rows of (left, right, count).
Metric = tuple[str, int | None, Any]


class BadRequest(Exception):
    """Its message is the client's error reply."""


def describe(value: Any) -> str:
    return f"the text {value[:40]!r}" if isinstance(value, str) else reprlib.repr(value)


def read_number(name: str, value: Any, largest: float = LARGEST) -> float:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, (float, int)):
        raise BadRequest(f"{name} must be a number, not {describe(value)}. Send float({name}).")
    if not abs(value) <= largest:
        raise BadRequest(f"{name} is {_too_large(value, largest)}.")
    return float(value)


def read_flag(name: str, value: Any) -> bool:
    if isinstance(value, str) and value in ("True", "False"):  # RELAAX sends NumPy's so.
        return value == "True"
    if value is None or (isinstance(value, (int, float)) and value in (0, 1)):
        return bool(value)
    raise BadRequest(f"{name} must be true or false, not {describe(value)}.")


def read_numbers(name: str, value: Any, largest: float, most: int) -> np.ndarray:
    # NumPy would give every place room for the longest text.
    if not _is_numeric(value):
        raise BadRequest(f"{name} must hold only numbers, not {describe(value)}.")
    try:
        values = np.asarray(value)
    except ValueError:
        raise BadRequest(f"{name} has the wrong shape: its rows differ in length.") from None
    if values.size > most:
        raise BadRequest(f"{name} has the shape {values.shape}, and over {most:,} values.")
    if values.dtype.kind == "O":
        raise BadRequest(f"{name} has a value that is {_too_large(largest, largest)}.")
    if not (size := np.abs(values, dtype=float).max(initial=0)) <= largest:
        raise BadRequest(f"{name} has a value that is {_too_large(size, largest)}.")
    return values


class StateReader:
    """Turns a state into a value for each part of the observation space.

    Args:
        mask_key: The part that is a mask for `actions`, if the space has it.
    """

    def __init__(self, space: gymnasium.Space, mask_key: str = "", actions: Any = None) -> None:
        paths = [part.path for part in parts_of(space)]
        self._counts = choice_counts(actions) if (mask_key,) in paths else []
        self._mask_index = paths.index((mask_key,)) if self._counts else None
        self._parts = [
            (part.name("state"), part, _range_of(part.space)) for part in parts_of(space)
        ]
        is_plain = isinstance(space, spaces.Box) and space.dtype in (np.float32, np.float64)
        self._short_shape = space.shape if is_plain and spaces.flatdim(space) <= 64 else None

    def __call__(self, state: Any) -> list[Any]:
        # For a few numbers Python is quicker than NumPy. A NaN fails the comparison.
        is_short = type(state) is np.ndarray and state.shape == self._short_shape
        if is_short and sum(map(abs, state.ravel().tolist())) <= LARGEST:
            return [state]
        parts = [_read(*part, state) for part in self._parts]
        index = self._mask_index
        if index is not None and not has_options(flags := np.ravel(parts[index]), self._counts):
            raise BadRequest(str(no_option(flags)))
        return parts


def _read(name: str, part: Part, allowed: tuple[Any, Any] | None, state: Any) -> Any:
    try:
        value = part.pick(state)
    except (LookupError, TypeError):
        raise BadRequest(f"{name} is missing from {describe(state)}.") from None
    space = part.space
    if (shape := space.shape) is None:
        if not isinstance(value, str) or len(value) > space.max_length:
            raise BadRequest(f"{name} must be text of {space.max_length} characters at most.")
        return value.encode(errors="replace").decode()
    if isinstance(value, ScaledPixels) and space.dtype == np.uint8:
        value = np.rint(value * 255).astype(np.uint8)
    largest = 6e4 if space.dtype == np.float16 else LARGEST
    try:
        values = read_numbers(name, value, largest, max(math.prod(shape), _SMALL))
    except BadRequest as error:
        raise BadRequest(f"{error} Its space is {one_line(space)}.") from None
    if values.shape != shape:
        if values.shape == (0,) and shape == (1,):  # A bandit has nothing to show.
            return 0
        if (*values.shape, 1) != shape and values.shape != (*shape, 1):
            raise _misfit(
                f"{name} has the shape {values.shape}, but must have {shape}", values, space
            )
        values = values.reshape(shape)
    if allowed and not (values.dtype == np.uint8 and np.array_equal(allowed, (0, 255))):
        low, high = allowed
        if not ((low <= values) & (values <= high) & (values == np.rint(values))).all():
            raise _misfit(f"{name} must hold whole numbers from {low} to {high}", values, space)
    return values


def _misfit(problem: str, values: np.ndarray, space: gymnasium.Space) -> BadRequest:
    return BadRequest(f"{problem}. It is {one_line(values)}, and its space is {one_line(space)}.")


def _is_numeric(value: Any) -> bool:
    if type(value) is not list:
        return isinstance(value, (np.ndarray, float, int))
    return set(map(type, value)) <= {float, int, bool} or all(map(_is_numeric, value))


def _range_of(space: Any) -> tuple[Any, Any] | None:
    """Returns the bounds of a space of whole numbers."""
    if space.dtype.kind not in "biu":
        return None
    return usable_range(space.dtype) if isinstance(space, spaces.Box) else bounds_of(space)


def _too_large(value: float, largest: float) -> str:
    return "NaN" if value != value else f"infinite or beyond {largest:g} in size"


def read_metrics(request: Mapping[str, Any], own: set[str], everyones: set[str]) -> list[Metric]:
    """Takes the list under `data`, or one flat metric. Adds their names to both sets."""
    entries = request.get("data", [request])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise BadRequest("data must be a list of metrics, each with name, y and x.")
    if len(entries) > MAX_IN_A_REQUEST:
        raise BadRequest(f"A request holds {MAX_IN_A_REQUEST} metrics at most.")
    metrics = list(map(_read_metric, entries))
    names = {name for name, *_ in metrics}
    for known, limit, who in (own, MAX_NAMES_OF_A_CLIENT, "client"), (everyones, MAX_NAMES, "run"):
        if len(known) + len(names - known) > limit:
            raise BadRequest(f"A {who} has {limit} names of metrics at most.")
    own |= names
    everyones |= names
    return metrics


def _read_metric(entry: Mapping[str, Any]) -> Metric:
    name, method, x = entry.get("name"), entry.get("method", "scalar"), entry.get("x")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BadRequest(f"A metric's name is 1 to 128 characters, not {describe(name)}.")
    if not isinstance(method, str) or method not in ("scalar", "histogram"):
        raise BadRequest(f"A metric's method is scalar or histogram, not {describe(method)}.")
    x = None if x is None else int(read_number("x", x, _LARGEST_X))
    if method == "scalar":
        return name, x, read_number("y", entry.get("y"), _LARGEST_Y)
    samples = read_numbers("y", entry.get("y"), _LARGEST_Y, MAX_SAMPLES).astype(float)
    low, high = (samples.min(), samples.max()) if samples.size else (0.0, 0.0)
    # Rounding can put them out of order.
    edges = np.maximum.accumulate(np.linspace(low, high, _BUCKETS + 1))
    counts = np.histogram(samples, edges)[0]
    return name, x, np.stack([edges[:-1], edges[1:], counts], axis=1).tolist()
