"""A batch of environments inside one worker. This is the far end of the pool's graph ops."""

import abc
import json
import os
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tree

from impala.environments import global_random, scratch
from impala.environments.base import Recipe
from impala.environments.checker import Checker
from impala.environments.games.seating import Seating
from impala.environments.limits import WORKER_VARIABLES
from impala.environments.plan import RowPlan, Seeds
from impala.environments.sheet import Layout, Sheet
from impala.packing import Packed
from impala.py_process.specs import ArraySpec
from impala.spaces import SpaceError
from impala.trajectory import Array


class HostOutput(NamedTuple):
    shown: tuple[Packed, ...]  # For each policy, [rows] of `Shown`
    events: Array  # "" or JSON: lists by kind, which `EnvironmentPool` reads


class Assignment(NamedTuple):
    """Everything that a worker is told."""

    recipes: Sequence[Recipe]  # By level id.
    layouts: Sequence[Layout]  # The same in every worker; rows beyond `plans` stay idle.
    plans: Sequence[RowPlan]
    episodes_done: Sequence[int]  # Of each plan, when this worker replaces another.
    seeds: Seeds
    info_keys: Sequence[str]
    raise_faults: bool
    core: int | None = None  # The one core that the worker and its simulators may use.
    scratch: Path | None = None
    seating: Seating | None = None
    # What new episodes are to be: the teacher's level, or the league's count of draws. A list
    # has a level for each row.
    order: Any = None
    max_episode_steps: int | None = None
    action_mask_key: str = ""


class LostEpisode(NamedTuple):
    """An episode that was in progress when its environment failed or its worker died."""

    level: int
    opponent: str = ""  # In a game.


class Host(abc.ABC):
    """Keeps the output arrays and the events. Subclasses step the simulators."""

    _default_variables = WORKER_VARIABLES

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        if assignment.scratch:
            scratch.move_in(assignment.scratch)
        if assignment.core is not None:
            os.sched_setaffinity(0, {assignment.core})
        global_random.seed(assignment.seeds.for_row(assignment.plans[0].row, builds=0))
        self._sheets = list(map(Sheet, assignment.layouts))
        self._checkers = [
            Checker(sheet, layout, assignment.action_mask_key, self.report)
            for sheet, layout in zip(self._sheets, assignment.layouts, strict=True)
        ]
        self._playing: dict[int, tuple[int, str] | None] = {}
        self._shown = tuple(sheet.packed for sheet in self._sheets)
        self._order = assignment.order
        self._events: dict[str, list] = {}

    def step(self, *arguments: np.ndarray) -> HostOutput:
        """Moves every environment on, as `impala.trajectory` describes. The first call resets.

        Args:
            arguments: [rows, ...] for each part of each policy's action space; then, if the
                assignment has an order, the present one.
        """
        if self._order is not None:
            arguments, self._order = arguments[:-1], arguments[-1].tolist()
        self._advance(arguments)
        events, self._events = self._events, {}
        return HostOutput(self._shown, json.dumps(events) if events else "")

    @abc.abstractmethod
    def _advance(self, actions: Sequence[np.ndarray]) -> None:
        """Fills the sheets."""

    def report(self, kind: str, event: Any) -> None:
        self._events.setdefault(kind, []).append(event)

    def report_playing(self, row: int, level: int | None, opponent: str = "") -> None:
        """Says which episode a row has in progress, if any, in case this worker dies."""
        episode = None if level is None else (level, opponent)
        if self._playing.get(row) != episode:
            self._playing[row] = episode
            self.report("playing", (row, episode))

    def report_lost(self, row: int) -> None:
        """Says that the row's episode, if one is in progress, will not be finished."""
        if episode := self._playing.get(row):
            self.report("lost", episode)
            self.report_playing(row, None)

    def _report_fault(self, row: int, level: int, error: Exception) -> None:
        if self._assignment.raise_faults:
            raise error
        self.report_lost(row)
        summary = cause = str(error)
        if not isinstance(error, SpaceError):  # Its traceback would show only our own code.
            summary = f"{type(error).__name__}: {error}"
            cause = "".join(traceback.format_exception(error))
        self.report("faults", {"row": row, "level": level, "summary": summary, "cause": cause})

    @staticmethod
    def _tensor_specs(
        method_name: str, kwargs: Mapping[str, Any], constructor_kwargs: Mapping[str, Any]
    ) -> HostOutput:
        def specs(layout: Layout) -> Packed:
            return tree.map_structure(
                lambda array: ArraySpec((layout.rows, *array.shape[1:]), array.dtype),
                layout.packing().allocate(0),
            )

        layouts = constructor_kwargs["assignment"].layouts
        return HostOutput(tuple(map(specs, layouts)), ArraySpec([], str))


class OnePlayerHost(Host):
    """Has a row for each environment, and keeps the totals of its episode."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        (self._sheet,), (self._checker,) = self._sheets, self._checkers
        self._status, self._step = self._sheet.status, self._sheet.step
        rows = len(self._status)
        self._returns = np.zeros(rows)
        self._lengths = np.zeros(rows, np.int64)
        self._infos: list[dict[str, float]] = [{} for _ in range(rows)]

    def _advance(self, actions: Sequence[np.ndarray]) -> None:
        for stored, values in zip(self._sheet.last_actions, actions, strict=True):
            stored[...] = values
        self._play(actions)

    @abc.abstractmethod
    def _play(self, actions: Sequence[np.ndarray]) -> None:
        """Fills `_status` and `_step`, and keeps `_returns` and `_lengths` up to date."""

    def _report_episode(self, index: int, level: int) -> None:
        episode = {
            "row": self._assignment.plans[index].row,
            "level": level,
            "episode_return": float(self._returns[index]),
            "length": int(self._lengths[index]),
            "info": self._infos[index],
        }
        self.report("episodes", episode)
        self._forget_episode(index)

    def _forget_episode(self, index: int) -> None:
        self._returns[index] = self._lengths[index] = 0
        self._infos[index] = {}
