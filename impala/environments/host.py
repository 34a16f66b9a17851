"""A batch of environments inside one worker. This is the far end of the pool's graph ops."""

import abc
import enum
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tree

from impala.environments import scratch
from impala.environments.base import Recipe
from impala.environments.plan import RowPlan, Seeds
from impala.environments.spaces import Spaces, array_specs
from impala.packing import Packed, Packing
from impala.py_process.specs import ArraySpec
from impala.spaces import choice_counts, parts_of
from impala.trajectory import Array, Nest, Step


class RowStatus(enum.IntEnum):
    IDLE = 0  # The row shows nothing.
    CONTINUES = 1
    STARTS = 2  # The row has no past: any partial unroll of it is to be dropped.


class Shown(NamedTuple):
    status: Array  # int8, a `RowStatus`
    step: Step


class HostOutput(NamedTuple):
    shown: Packed  # [rows] of `Shown`
    events: Array  # "" or JSON: {"episodes": [...], "faults": [...]}


class Assignment(NamedTuple):
    """Everything that a worker is told."""

    recipes: Sequence[Recipe]  # By level id.
    spaces: Spaces
    num_rows: int  # The same in every worker; rows beyond `plans` stay idle.
    plans: Sequence[RowPlan]
    episodes_done: Sequence[int]  # Of each plan, when this worker replaces another.
    seeds: Seeds
    info_keys: Sequence[str]
    raise_faults: bool
    core: int | None = None  # The one core that the worker and its simulators may use.
    scratch: Path | None = None


def shown_packing(spaces: Spaces) -> Packing:
    mask_width = sum(choice_counts(spaces.action)) if spaces.has_action_mask else 0
    flag = ArraySpec([], bool)
    step = Step(
        observation=array_specs(spaces.observation),
        last_action=array_specs(spaces.action),
        reward=ArraySpec([], np.float32),
        first=flag,
        terminated=flag,
        truncated=flag,
        valid=flag,
        action_mask=ArraySpec([mask_width], bool),
        level=ArraySpec([], np.int32),
    )
    return Packing(Shown(ArraySpec([], np.int8), step))


def bytes_per_step(spaces: Spaces) -> int:
    return sum(array.nbytes for array in tree.flatten(shown_packing(spaces).allocate(1)))


class Host(abc.ABC):
    """Keeps the output arrays and the episode totals. Subclasses step the simulators."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        if assignment.scratch:
            scratch.move_in(assignment.scratch)
        if assignment.core is not None:
            os.sched_setaffinity(0, {assignment.core})
        rows, packing = assignment.num_rows, shown_packing(assignment.spaces)
        self._packed = packing.allocate(rows)
        self._status, self._step = packing.views(self._packed)
        self._last_actions = tree.flatten(self._step.last_action)
        self._floats = {
            part.name("observation"): values
            for part in parts_of(assignment.spaces.observation)
            if (values := part.pick(self._step.observation)).dtype.kind == "f"
        }
        self._returns = np.zeros(rows)
        self._lengths = np.zeros(rows, np.int64)
        self._infos: list[dict[str, float]] = [{} for _ in range(rows)]
        self._events: dict[str, list] = {}

    def step(self, *actions: np.ndarray) -> HostOutput:
        """Moves every row one step, as `impala.trajectory` describes. The first call resets.

        Args:
            actions: [rows, ...] for each part of the action space.
        """
        for stored, values in zip(self._last_actions, actions, strict=True):
            stored[...] = values
        self._advance(actions)
        events, self._events = self._events, {}
        return HostOutput(self._packed, json.dumps(events) if events else "")

    @abc.abstractmethod
    def _advance(self, actions: Sequence[np.ndarray]) -> None:
        """Fills `_status` and `_step`, and keeps `_returns` and `_lengths` up to date."""

    def _take_non_finite(self) -> dict[int, str]:
        """Wipes any NaN or infinity, and returns the rows that had one, with what to say."""
        found = {}
        for name, values in (*self._floats.items(), ("reward", self._step.reward)):
            # A sum is the quickest test. In float64, only float64's largest values can overflow it.
            if not math.isfinite(values.sum(dtype=float)):
                for index in np.argwhere(~np.isfinite(values))[:, 0].tolist():
                    found[index] = f"The environment gave a NaN or infinite {name}: {values[index]}"
                values[list(found)] = 0
        return found

    def _report_episode(self, index: int, level: int) -> None:
        episode = {
            "row": self._assignment.plans[index].row,
            "level": level,
            "episode_return": float(self._returns[index]),
            "length": int(self._lengths[index]),
            "info": self._infos[index],
        }
        self._events.setdefault("episodes", []).append(episode)
        self._forget_episode(index)

    def _forget_episode(self, index: int) -> None:
        self._returns[index] = self._lengths[index] = 0
        self._infos[index] = {}

    @staticmethod
    def _tensor_specs(
        method_name: str, kwargs: Mapping[str, Any], constructor_kwargs: Mapping[str, Any]
    ) -> HostOutput:
        assignment = constructor_kwargs["assignment"]
        packed = tree.map_structure(
            lambda array: ArraySpec((assignment.num_rows, *array.shape[1:]), array.dtype),
            shown_packing(assignment.spaces).allocate(0),
        )
        return HostOutput(packed, ArraySpec([], str))


def store(arrays: Nest, index: int | slice, value: Nest) -> None:
    """Writes one row of a nest. Dicts are matched by key."""
    if type(arrays) is np.ndarray:
        arrays[index] = value
    else:
        for key in arrays if isinstance(arrays, dict) else range(len(arrays)):
            store(arrays[key], index, value[key])
