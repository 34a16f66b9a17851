"""A batch of environments inside one worker. This is the far end of the pool's graph ops."""

import abc
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tree

from impala.environments import scratch
from impala.environments.base import Recipe
from impala.environments.games.seating import Seating
from impala.environments.plan import RowPlan, Seeds
from impala.environments.sheet import Layout, Sheet
from impala.packing import Packed
from impala.py_process.specs import ArraySpec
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
    # What new episodes are to be: the teacher's level, or the league's count of draws.
    order: int | None = None


class Host(abc.ABC):
    """Keeps the output arrays and the events. Subclasses step the simulators."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        if assignment.scratch:
            scratch.move_in(assignment.scratch)
        if assignment.core is not None:
            os.sched_setaffinity(0, {assignment.core})
        self._sheets = list(map(Sheet, assignment.layouts))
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
            arguments, self._order = arguments[:-1], int(arguments[-1])
        self._advance(arguments)
        events, self._events = self._events, {}
        return HostOutput(self._shown, json.dumps(events) if events else "")

    @abc.abstractmethod
    def _advance(self, actions: Sequence[np.ndarray]) -> None:
        """Fills the sheets."""

    def report(self, kind: str, event: Any) -> None:
        self._events.setdefault(kind, []).append(event)

    def _report_fault(self, row: int, level: int, cause: str) -> None:
        """Called while handling the exception."""
        if self._assignment.raise_faults:
            raise
        self.report("faults", {"row": row, "level": level, "cause": cause})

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
        (self._sheet,) = self._sheets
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
