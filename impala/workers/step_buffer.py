"""The arrays into which a worker writes its environments' steps, and the checks on the way in.

A row is one player's place in these arrays: an environment, a seat in a game, or a remote client.
"""

import enum
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import gymnasium
import numpy as np
import tree
from gymnasium.spaces import Discrete, MultiDiscrete

from impala.py_process.specs import ArraySpec
from impala.specs.packing import Packing
from impala.specs.spaces import Part, Spaces, array_specs, choice_counts, map_parts, parts_of
from impala.specs.trajectory import Array, Nest, Step
from impala.specs.values import (
    SpaceError,
    as_array,
    as_flags,
    beyond_bounds,
    bounds_of,
    has_options,
    no_option,
    non_finite,
    require_usable,
    usable_range,
)
from impala.workers.observation_store import ObservationStore, StoredPart, StoredRows

Write = Callable[[Nest], None]
Report = Callable[[str, str], None]  # Takes the kind of an event, and its text.


# The values of `RowOutputs.player`. Higher ones are frozen opponents.
NOBODY, LIVE = 0, 1
_LARGEST_COPIED_BYTES = 1024


class RowStatus(enum.IntEnum):
    """What the actor is to do with a row's step."""

    IDLE = 0  # Nothing: there is no step to learn from.
    CONTINUES = 1  # Append it to the row's unroll.
    STARTS = 2  # Drop the row's unfinished unroll, and begin a new one with this step.
    RESTS = 3  # No step will come for a while, so train on the unfinished unroll now.


class RowOutputs(NamedTuple):
    """What a worker gives the actor for each row."""

    status: Array  # int8, a `RowStatus`
    step: Step
    row: Array  # int32: its index among the rows of all workers
    state_slot: Array  # int32: set by the actor, where an unroll's first recurrent state is kept
    player: Array = ()  # int8, in a sparse layout: which network is to choose an action, if any


class RowLayout(NamedTuple):
    """How many rows one policy has in each worker, and what they hold.

    Attributes:
        seats: The rows of each environment, if several players share it; otherwise 0.
        total_rows: Set when there are more players than rows, as with remote clients. Each round
            then carries only those that have a step, and says which they are.
        stacked_frames: As `Environment.stacked_frames`.
    """

    spaces: Spaces
    environments: int
    seats: int = 0
    total_rows: int = 0
    stacked_frames: int = 1

    @property
    def rows(self) -> int:
        return self.environments * (self.seats or 1)

    @property
    def is_sparse(self) -> bool:
        """Whether only some of the rows need an action in each round."""
        return bool(self.seats or self.total_rows)

    def stored_parts(self) -> list[StoredPart]:
        """Returns the parts of an observation that are too large to be copied with each step."""
        return [
            StoredPart(part, self.stacked_frames)
            for part in parts_of(self.spaces.observation)
            if part.space.shape
            and math.prod(part.space.shape) * part.space.dtype.itemsize > _LARGEST_COPIED_BYTES
        ]

    def packing(self) -> Packing:
        """Returns the layout of `RowOutputs`, whose observation has slots for its stored parts."""
        spaces = self.spaces
        slots = {one.part.path: ArraySpec([one.frames], np.int32) for one in self.stored_parts()}
        mask_width = sum(choice_counts(spaces.action)) if spaces.has_action_mask else 0
        flag, number, small = (ArraySpec([], dtype) for dtype in (bool, np.float32, np.int8))
        step = Step(
            observation=map_parts(
                lambda part: slots.get(part.path) or array_specs(part.space), spaces.observation
            ),
            last_action=array_specs(spaces.action),
            reward=number,
            first=flag,
            terminated=flag,
            truncated=flag,
            valid=flag,
            action_mask=ArraySpec([mask_width], bool),
            level=ArraySpec([], np.int32),
            bonus=number if self.seats else (),
        )
        player = small if self.is_sparse else ()
        return Packing(RowOutputs(small, step, step.level, step.level, player))

    def bytes_in_a_row(self) -> int:
        """Returns what one step takes, here and in the store."""
        frames = (
            math.prod(s.frame_shape) * s.part.space.dtype.itemsize for s in self.stored_parts()
        )
        return self.packing().size + sum(frames)


class StepBuffer:
    """One policy's `RowOutputs` in a worker, as views of `packed`, which the actor receives.

    Attributes:
        free_slots: [rows], where in `store` each row's next observation goes. At first that is the
            slot with the row's own index, which the trainer gives to no other.
    """

    def __init__(self, layout: RowLayout, store: ObservationStore, first_row: int) -> None:
        packing = layout.packing()
        self.seats = layout.seats
        self.packed = packing.allocate(layout.rows)
        self.status, step, self.row, _, self.player = packing.views(self.packed)
        self.row[:] = np.arange(first_row, first_row + layout.rows)
        self.free_slots = self.row.copy()
        self._stored = {}
        for (part, _), frames in zip(store.parts, store.memory.arrays, strict=True):
            (slots := part.pick(step.observation))[:] = self.row[:, None]
            self._stored[part.path] = StoredRows(frames, slots, self.free_slots)
        observation = map_parts(
            lambda part: self._stored.get(part.path) or part.pick(step.observation),
            layout.spaces.observation,
        )
        self.step = step._replace(observation=observation)
        self.last_actions = tree.flatten(self.step.last_action)

    def forget_earlier_frames(self, row: int) -> None:
        """Follows an episode's first observation, whose stack repeats its newest frame."""
        for stored in self._stored.values():
            stored.slots[row] = stored.slots[row, -1]

    def set_idle(self, environment: int) -> None:
        rows = slice(environment * (self.seats or 1), (environment + 1) * (self.seats or 1))
        self.status[rows] = RowStatus.IDLE
        if self.seats:
            self.player[rows] = NOBODY

    def by_row(self, actions: Sequence[np.ndarray]) -> Nest:
        """Turns an array for each part of the action space into an action for each row."""
        if isinstance(nest := self.step.last_action, np.ndarray):
            return actions[0]
        return [tree.unflatten_as(nest, parts) for parts in zip(*actions, strict=True)]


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


class CheckedWriter:
    """Writes observations and masks to a buffer, and raises or returns `SpaceError` for bad ones.

    Shapes and dtypes are checked row by row, since storing a value would hide them. Everything else
    is checked once a round, for all rows at once, which costs a quick simulator far less.

    Args:
        mask_key: The key under which a Dict observation holds a mask, if it does.
        report: Gets what is no fault, but should be said.
    """

    def __init__(
        self, buffer: StepBuffer, layout: RowLayout, mask_key: str, report: Report
    ) -> None:
        self._buffer, self._report = buffer, report
        self._parts = parts_of(layout.spaces.observation)
        self._counts = choice_counts(layout.spaces.action)
        self._ranges: dict[tuple, _Range] = {}
        self._writers: dict[str, tuple[gymnasium.Space, Write]] = {}
        self._said: set[str] = set()
        observation, mask = buffer.step.observation, buffer.step.action_mask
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
            self._watch(part, part.pick(self._buffer.step.observation), rows)
        return parts

    def _new_writer(self, rows: int | slice, declared: gymnasium.Space) -> Write:
        observations = self._buffer.step.observation
        targets = []
        for part in self.declare(rows, declared):
            values = part.pick(observations)
            targets.append((part, values, np.shape(self._buffer.row[rows]) + values.shape[1:]))

        def write(observation: Nest) -> None:
            for part, values, shape in targets:
                values[rows] = as_array(part, observation, shape)[()]

        part, values, shape = targets[0]
        dtype = values.dtype

        def write_array(observation: Nest) -> None:
            if (
                type(observation) is not np.ndarray
                or observation.dtype != dtype
                or observation.shape != shape
            ):
                observation = as_array(part, observation, shape)
            values[rows] = observation

        return write if part.path or dtype.kind == "O" else write_array

    def write_mask(self, row: int, mask: Nest) -> None:
        stored = self._buffer.step.action_mask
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
        rewards = self._buffer.step.reward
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
        buffer, step = self._buffer, self._buffer.step
        if buffer.seats:
            return buffer.player != NOBODY
        is_closing = step.truncated | (step.terminated & ~step.first)
        return (buffer.status != RowStatus.IDLE.value) & ~is_closing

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
