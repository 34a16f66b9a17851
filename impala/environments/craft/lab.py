"""One Craft task on one layout, and the factory that draws layouts."""

import os
import zlib
from typing import Any

import numpy as np

from impala.environments.craft import features
from impala.environments.craft.cookbook import Cookbook, read_cookbook
from impala.environments.craft.world import USE, Layout, World, draw_layout
from impala.environments.level_checks import require_known
from impala.errors import UserError

ACTIONS = ("DOWN", "UP", "LEFT", "RIGHT", "USE")


class CraftLab:
    def __init__(
        self, book: Cookbook, task_name: str, layout: Layout, max_steps: int, visualise: bool
    ) -> None:
        self.task_name, self.hint = task_name, book.hints[task_name]
        self._book, self._goal, self._layout = book, book.goals[task_name], layout
        self._max_steps, self._visualise = max_steps, visualise
        self.world, self._steps = World(book, layout), 0

    def obs_specs(self) -> dict[str, dict[str, Any]]:
        size = features.feature_count(len(self._book.kinds))
        specs: dict[str, dict[str, Any]] = {
            "features": {"dtype": "float32", "shape": (size,)},
            "task_name": {"dtype": "string", "shape": ()},
        }
        if self._visualise:
            specs["image"] = {"dtype": "float32", "shape": (160, 120, 3)}
        return specs

    def action_specs(self) -> dict[str, int]:
        return {name: action for action, name in enumerate(ACTIONS)}

    def reset(self) -> dict[str, Any]:
        """Starts again on the same layout."""
        self.world, self._steps = World(self._book, self._layout), 0
        return self.observations()

    def step(self, action: int) -> tuple[np.float32, bool, dict[str, Any]]:
        """Returns (reward, done, observations), and resets when done."""
        reward, is_solved, is_out_of_time = self.advance(action)
        done = is_solved or is_out_of_time
        return np.float32(reward), done, self.reset() if done else self.observations()

    def advance(self, action: int) -> tuple[float, bool, bool]:
        """Returns (reward, whether the goal is held, whether time ran out instead)."""
        if not 0 <= action <= USE:
            raise UserError(f"Craft has no action {action}. Pass 0 to {USE}.")
        self.world.act(action)
        self._steps += 1
        reward = self.world.reward_for(self._goal)
        if reward is None:
            return 0.0, False, self._steps >= self._max_steps
        return reward, True, False

    def observations(self) -> dict[str, Any]:
        shown = {
            "features": features.features(self.world),
            "features_dict": features.features_by_name(self.world),
            "task_name": self.task_name,
        }
        if self._visualise:
            shown["image"] = self.picture().astype(np.float32) / 255
        return shown

    def picture(self, zoom: int = 1) -> np.ndarray:
        from impala.environments.craft.picture import draw

        return draw(self._book, self.world, self.task_name, zoom)


class EnvironmentFactory:
    """Draws tasks and layouts. With no paths, it has the 24 shipped tasks.

    Args:
        reuse_environments: Keeps one layout for each task, which is far easier.
    """

    def __init__(
        self,
        recipes_path: str | os.PathLike | None = None,
        hints_path: str | os.PathLike | None = None,
        max_steps: int = 100,
        seed: int = 0,
        visualise: bool = False,
        reuse_environments: bool = False,
    ) -> None:
        if not isinstance(max_steps, int | float) or max_steps < 1:
            raise UserError(f"max_steps must be a number of 1 or more, not {max_steps!r}.")
        self.cookbook = read_cookbook(recipes_path, hints_path)
        self.task_names = sorted(self.cookbook.goals)
        self._max_steps, self._visualise = max_steps, visualise
        self._seed, self._reuses = seed, reuse_environments
        self._random = np.random.default_rng(seed)

    def sample_environment(
        self, task_name: str | None = None, random: np.random.Generator | None = None
    ) -> CraftLab:
        """Copies of a factory draw alike, so each of their users passes its own `random`."""
        book, random = self.cookbook, random or self._random
        task = task_name or self.task_names[random.integers(len(self.task_names))]
        require_known(task, book.goals, "Craft task", "The factory's task_names lists them.")
        if self._reuses:
            random = np.random.default_rng([self._seed, zlib.crc32(task.encode())])
        layout = draw_layout(book, book.goals[task], random)
        return CraftLab(book, task, layout, self._max_steps, self._visualise)
