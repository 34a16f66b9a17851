"""A batch of environments inside one worker. This is the far end of the pool's graph ops."""

import abc
import enum
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from impala.environments.base import Recipe
from impala.environments.plan import RowPlan, Seeds
from impala.environments.spaces import Spaces, array_specs
from impala.py_process.specs import ArraySpec
from impala.trajectory import Array, Nest, Step


class RowStatus(enum.IntEnum):
    IDLE = 0  # The row shows nothing.
    CONTINUES = 1
    STARTS = 2  # The row has no past: any partial unroll of it is to be dropped.


class HostOutput(NamedTuple):
    status: Array  # [rows] int8, a `RowStatus`
    step: Step  # [rows]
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


def step_specs(spaces: Spaces, num_rows: int) -> Step:
    def scalars(dtype: Any) -> ArraySpec:
        return ArraySpec([num_rows], dtype)

    mask_width = int(spaces.action.n) if spaces.has_action_mask else 0
    return Step(
        observation=array_specs(spaces.observation, (num_rows,)),
        last_action=scalars(np.int32),
        reward=scalars(np.float32),
        first=scalars(bool),
        terminated=scalars(bool),
        truncated=scalars(bool),
        valid=scalars(bool),
        action_mask=ArraySpec([num_rows, mask_width], bool),
        level=scalars(np.int32),
    )


def bytes_per_step(spaces: Spaces) -> int:
    import tree  # Only the trainer asks.

    return sum(array.nbytes for array in tree.flatten(_allocate(step_specs(spaces, num_rows=1))))


class Host(abc.ABC):
    """Keeps the output arrays and the episode totals. Subclasses step the simulators."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        if assignment.core is not None:
            os.sched_setaffinity(0, {assignment.core})
        rows = assignment.num_rows
        self._status = np.zeros(rows, np.int8)
        self._step = Step(*map(_allocate, step_specs(assignment.spaces, rows)))
        self._returns = np.zeros(rows)
        self._lengths = np.zeros(rows, np.int64)
        self._infos: list[dict[str, float]] = [{} for _ in range(rows)]
        self._events: dict[str, list] = {}

    def step(self, actions: np.ndarray) -> HostOutput:
        """Moves every row one step, as `impala.trajectory` describes. The first call resets."""
        self._step.last_action[:] = actions
        self._advance(actions)
        events, self._events = self._events, {}
        return HostOutput(self._status, self._step, json.dumps(events) if events else "")

    @abc.abstractmethod
    def _advance(self, actions: np.ndarray) -> None:
        """Fills `_status` and `_step`, and keeps `_returns` and `_lengths` up to date."""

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
        steps = step_specs(assignment.spaces, assignment.num_rows)
        return HostOutput(ArraySpec([assignment.num_rows], np.int8), steps, ArraySpec([], str))


def store(arrays: Nest, index: int | slice, value: Nest) -> None:
    """Writes one row of a nest. Dicts are matched by key."""
    if type(arrays) is np.ndarray:
        arrays[index] = value
    else:
        for key in arrays if isinstance(arrays, dict) else range(len(arrays)):
            store(arrays[key], index, value[key])


def _allocate(specs: Nest) -> Nest:
    if isinstance(specs, dict):
        return {key: _allocate(part) for key, part in specs.items()}
    if isinstance(specs, tuple):
        return tuple(map(_allocate, specs))
    return np.full(specs.shape, "" if specs.dtype.kind == "O" else 0, specs.dtype)
