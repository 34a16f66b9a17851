"""Steps all of a worker's rows at once, through a Gymnasium id's own vector implementation."""

import contextlib
from collections.abc import Sequence

import gymnasium
import numpy as np
import tree
from gymnasium.vector import AutoresetMode, VectorEnv

from impala.environments import gym_registry
from impala.environments.base import Recipe
from impala.environments.gym import PyProcessGym
from impala.environments.host import Assignment, OnePlayerHost
from impala.environments.sheet import RowStatus, store
from impala.environments.spaces import Spaces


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
        self._ended = np.ones(len(assignment.plans), bool)

    def close(self) -> None:
        self._vector.close()

    def _play(self, actions: Sequence[np.ndarray]) -> None:
        self._step_all(actions)
        for text in self._sheet.take_non_finite().values():
            raise FloatingPointError(text)  # A vector environment cannot rebuild one row.

    def _step_all(self, actions: Sequence[np.ndarray]) -> None:
        step, rows = self._step, self._rows
        step.first[rows] = self._ended
        step.valid[rows] = ~self._ended
        if self._status[0] == RowStatus.IDLE:
            seed = self._assignment.seeds.for_row(self._assignment.plans[0].row, builds=1)
            store(step.observation, rows, self._vector.reset(seed=seed)[0])
            self._status[rows] = RowStatus.STARTS
            self._ended[:] = False
            return
        observation, reward, terminated, truncated, _ = self._vector.step(
            tree.unflatten_as(step.last_action, [part[rows] for part in actions])
        )
        store(step.observation, rows, observation)
        self._status[rows] = RowStatus.CONTINUES
        step.reward[rows] = reward
        step.terminated[rows] = terminated
        step.truncated[rows] = truncated & ~terminated
        self._returns[rows] += reward
        self._lengths += step.valid
        self._ended = terminated | truncated
        for index in self._ended.nonzero()[0].tolist():
            self._report_episode(index, level=0)
