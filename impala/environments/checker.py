"""Checks what environments give as it is written to a sheet. Every host uses it.

Shapes and dtypes are checked row by row, since storing a value would hide them. Everything else is
checked once a round, for all rows at once, which costs a quick simulator far less.
"""

from collections.abc import Callable

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from impala.environments.games.seating import NOBODY
from impala.environments.sheet import Layout, RowStatus, Sheet
from impala.spaces import (
    Part,
    SpaceError,
    as_array,
    as_flags,
    beyond_bounds,
    bounds_of,
    choice_counts,
    has_options,
    no_option,
    non_finite,
    parts_of,
    require_usable,
    usable_range,
)
from impala.trajectory import Nest

Write = Callable[[Nest], None]
Report = Callable[[str, str], None]  # Takes the kind of an event, and its text.


class _Range:
    """One numeric part of the observations, with each row's own bounds."""

    def __init__(self, part: Part, values: np.ndarray) -> None:
        self.values, self.parts = values, [part] * len(values)
        self.low, self.high = (np.full_like(values, end) for end in usable_range(values.dtype))

    def declare(self, row: int, part: Part) -> None:
        self.parts[row] = part
        self.low[row], self.high[row] = bounds_of(part.space)
        self.wipe(row)

    def wipe(self, row: int) -> None:
        self.values[row] = np.maximum(self.low[row], np.minimum(self.high[row], False))

    def rows_outside(self) -> list[int]:
        values = np.ascontiguousarray(self.values)  # Quicker than two passes over a strided view.
        inside = (self.low <= values) & (values <= self.high)  # False for a NaN.
        if np.count_nonzero(inside) == inside.size:
            return []
        return np.flatnonzero(~inside.reshape(len(inside), -1).all(1)).tolist()


class Checker:
    """Writes observations and masks to a sheet, and raises or returns `SpaceError` for bad ones.

    Args:
        mask_key: The key under which a Dict observation holds a mask, if it does.
        report: Gets what is no fault, but should be said.
    """

    def __init__(self, sheet: Sheet, layout: Layout, mask_key: str, report: Report) -> None:
        self._sheet, self._report = sheet, report
        self._parts = parts_of(layout.spaces.observation)
        self._counts = choice_counts(layout.spaces.action)
        self._ranges: dict[tuple, _Range] = {}
        self._writers: dict[str, tuple[gymnasium.Space, Write]] = {}
        self._said: set[str] = set()
        observation, mask = sheet.step.observation, sheet.step.action_mask
        self._masks = [mask] if mask.size else []
        if self._counts and isinstance(observation, dict) and mask_key in observation:
            self._masks.append(observation[mask_key])

    def writer(self, rows: int | slice, declared: gymnasium.Space) -> Write:
        """Returns a function that stores an observation of one row, or a batch of several.

        Args:
            declared: The environment's own space. That of the layout has no bounds.
        """
        # A game asks anew for each seat of each match.
        if (known := self._writers.get(str(rows))) is None or known[0] is not declared:
            known = self._writers[str(rows)] = declared, self._new_writer(rows, declared)
        return known[1]

    def declare(self, rows: int | slice, declared: gymnasium.Space) -> list[Part]:
        """Gives rows the bounds of their environment's own space, and returns its parts."""
        own = {part.path: part for part in parts_of(declared)}
        parts = [_as_declared(part, own.get(part.path)) for part in self._parts]
        for part in parts:
            self._watch(part, part.pick(self._sheet.step.observation), rows)
        return parts

    def _new_writer(self, rows: int | slice, declared: gymnasium.Space) -> Write:
        observations = self._sheet.step.observation
        views = [
            (part, part.pick(observations)[rows, ...]) for part in self.declare(rows, declared)
        ]

        def write(observation: Nest) -> None:
            for part, view in views:
                view[...] = as_array(part, observation, view.shape)

        part, view = views[0]
        dtype, shape = view.dtype, view.shape

        def write_array(observation: Nest) -> None:
            if (
                type(observation) is not np.ndarray
                or observation.dtype != dtype
                or observation.shape != shape
            ):
                observation = as_array(part, observation, shape)
            view[...] = observation

        return write if part.path or dtype.kind == "O" else write_array

    def write_mask(self, row: int, mask: Nest) -> None:
        stored = self._sheet.step.action_mask
        if stored.size:
            stored[row] = as_flags(mask, stored.shape[1])
        else:
            self.report_unused_mask()

    def report_unused_mask(self) -> None:
        if self._counts:
            self._say_once("unused_masks", "")
        else:
            text = "The action mask is ignored: only Discrete and MultiDiscrete actions take one."
            self._say_once("maskless_actions", text)

    def take_faults(self, unused: np.ndarray | None = None) -> dict[int, SpaceError]:
        """Returns the rows that show a bad value, which is wiped so that no network reads it.

        Args:
            unused: [rows] bool, those whose observation means nothing and so cannot be at fault.
        """
        faults = self.check_observations(unused)
        rewards = self._sheet.step.reward
        if np.count_nonzero(finite := np.isfinite(rewards)) < len(rewards):
            for row in np.flatnonzero(~finite).tolist():
                faults[row], rewards[row] = non_finite("reward", rewards[row]), 0
        if self._masks:
            allowed = np.logical_and(self._masks[0], self._masks[-1])
            stuck = self._are_deciding() & ~has_options(allowed, self._counts)
            for row in stuck.nonzero()[0].tolist():
                faults.setdefault(row, no_option(allowed[row]))
        return faults

    def check_observations(self, unused: np.ndarray | None) -> dict[int, SpaceError]:
        """The part of `take_faults` that holds observations to their bounds."""
        faults = {}
        for watched in self._ranges.values():
            for row in watched.rows_outside():
                if unused is not None and unused[row]:
                    watched.wipe(row)
                elif error := self._judge(watched, row):
                    faults[row] = error
        return faults

    def _watch(self, part: Part, values: np.ndarray, rows: int | slice) -> None:
        if values.dtype.kind == "O":
            return
        if part.path not in self._ranges:
            ends = zip(bounds_of(part.space), usable_range(values.dtype), strict=True)
            if values.dtype.kind != "f" and all(np.all(own == end) for own, end in ends):
                return  # As for pixels: whatever fits the dtype is within the bounds.
            self._ranges[part.path] = _Range(part, values)
        for row in np.arange(len(values))[rows].ravel().tolist():
            self._ranges[part.path].declare(row, part)

    def _judge(self, watched: _Range, row: int) -> SpaceError | None:
        part, values = watched.parts[row], watched.values[row]
        try:
            require_usable(part, values)
        except SpaceError as error:
            watched.wipe(row)
            return error
        self._say_once("beyond_bounds", beyond_bounds(part, values))
        # Or a level that often leaves its bounds would keep taking this slow path.
        watched.low[row], watched.high[row] = usable_range(values.dtype)
        return None

    def _are_deciding(self) -> np.ndarray:
        """Returns [rows] bool. No action follows a closing step, so its mask may allow none."""
        sheet, step = self._sheet, self._sheet.step
        if sheet.rows_in_a_game:
            return sheet.player != NOBODY
        is_closing = step.truncated | (step.terminated & ~step.first)
        return (sheet.status != RowStatus.IDLE.value) & ~is_closing

    def _say_once(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            self._report(kind, text)


def _as_declared(probed: Part, own: Part | None) -> Part:
    """Returns the environment's own part, unless a network built for `probed` would misread it."""
    if own is None or isinstance(probed.space, Discrete | MultiDiscrete):
        return probed
    is_alike = (own.space.shape, own.space.dtype) == (probed.space.shape, probed.space.dtype)
    return own if is_alike and isinstance(own.space, type(probed.space)) else probed
