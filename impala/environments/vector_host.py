"""Steps all of a worker's rows at once, through a Gymnasium id's own vector implementation."""

import contextlib
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import tree
from gymnasium.vector import AutoresetMode, VectorEnv

from impala.environments import gym_registry
from impala.environments.base import Info, Recipe
from impala.environments.gym import PyProcessGym
from impala.environments.host import Assignment, OnePlayerHost
from impala.environments.sheet import RowStatus
from impala.environments.spaces import Spaces
from impala.spaces import SpaceError
from impala.trajectory import Nest

_CONTINUES = RowStatus.CONTINUES.value


def has_vector_env(recipe: Recipe, spaces: Spaces) -> bool:
    """Whether the level has a vector environment that can stand for single ones with `spaces`."""
    if (vector := _make_vector_env(recipe, size=1)) is None:
        return False
    with contextlib.closing(vector):
        return (
            vector.metadata.get("autoreset_mode") is AutoresetMode.NEXT_STEP
            # ale-py's, for one, preprocesses frames that its single environment leaves raw.
            and vector.single_observation_space == spaces.observation
            and vector.single_action_space == spaces.action
        )


def _make_vector_env(recipe: Recipe, size: int) -> VectorEnv | None:
    if recipe.cls is not PyProcessGym or recipe.kwargs["num_action_repeats"] != 1:
        return None
    config = recipe.kwargs["config"]
    spec = config.get("spec") or gym_registry.find_spec(recipe.kwargs["name"])
    # Keyword arguments and wrappers are written for the single environment.
    if spec.vector_entry_point is None or spec.additional_wrappers:
        return None
    if config["kwargs"] or config.get("wrappers"):
        return None
    return gymnasium.make_vec(spec, size, vectorization_mode="vector_entry_point")


class VectorHost(OnePlayerHost):
    """Gymnasium's next-step reset is our closing step, here after a termination too."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._rows = slice(len(assignment.plans))
        vector = _make_vector_env(assignment.recipes[0], len(assignment.plans))
        assert vector is not None
        self._vector = vector
        self._write = self._checker.writer(self._rows, vector.single_observation_space)
        self._shape = (len(assignment.plans),)
        self._ended = np.zeros(self._shape, bool)
        self._has_started = False

    def close(self) -> None:
        self._vector.close()

    def _play(self, actions: Sequence[np.ndarray]) -> None:
        if self._has_started:
            self._step_all(actions)
        else:
            self._reset_all()
        for error in self._checker.take_faults(unused=self._step.terminated).values():
            raise error  # A vector environment cannot rebuild one row.
        for index in self._ended.nonzero()[0].tolist():
            self._report_episode(index, level=0)

    def _reset_all(self) -> None:
        plans = self._assignment.plans
        seed = self._assignment.seeds.for_row(plans[0].row, builds=1)
        self._take(*self._vector.reset(seed=seed))
        self._step.first[self._rows] = self._has_started = True
        self._status[self._rows] = RowStatus.STARTS
        for plan in plans:
            self.report_playing(plan.row, level=0)

    def _step_all(self, actions: Sequence[np.ndarray]) -> None:
        step, rows = self._step, self._rows
        step.first[rows] = self._ended
        step.valid[rows] = ~self._ended
        action = actions[0][rows]
        if type(step.last_action) is not np.ndarray:
            action = tree.unflatten_as(step.last_action, [part[rows] for part in actions])
        observation, reward, terminated, truncated, info = self._vector.step(action)
        self._take(observation, info)
        reward = self._for_each_row("reward", reward, None)
        terminated = self._for_each_row("terminated", terminated, bool)
        self._ended = terminated | self._for_each_row("truncated", truncated, bool)
        self._status[rows] = _CONTINUES
        step.reward[rows] = reward
        step.terminated[rows] = terminated
        step.truncated[rows] = self._ended ^ terminated
        self._returns[rows] += reward
        self._lengths += step.valid

    def _take(self, observation: Nest, info: Info) -> None:
        self._write(observation)
        if info and info.get("action_mask") is not None:
            self._checker.report_unused_mask()  # A level that is known to have masks is not here.

    def _for_each_row(self, name: str, value: Any, dtype: type | None) -> np.ndarray:
        values: np.ndarray = np.asarray(value, dtype)
        if values.shape != self._shape:
            raise SpaceError(f"{name} has the shape {values.shape}, not {self._shape}.")
        return values
