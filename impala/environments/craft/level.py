"""Craft's tasks: one task on one grid, a factory for those, and the trainer's `Environment`."""

import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from impala.environments.base import Environment, Info
from impala.environments.craft.cookbook import Cookbook, read_cookbook
from impala.environments.craft.world import (
    USE,
    Layout,
    World,
    draw_layout,
    feature_count,
    features,
    features_by_name,
)
from impala.environments.level_checks import require_known, require_known_keys
from impala.errors import UserError
from impala.specs.trajectory import Nest

_VIDEO_ZOOM = 3
ACTIONS = ("DOWN", "UP", "LEFT", "RIGHT", "USE")


class CraftLab:
    """One task on one grid, with the interface of the original Craft environment."""

    def __init__(
        self, book: Cookbook, task_name: str, layout: Layout, max_steps: int, visualise: bool
    ) -> None:
        self.task_name, self.hint = task_name, book.hints[task_name]
        self._book, self._goal, self._layout = book, book.goals[task_name], layout
        self._max_steps, self._visualise = max_steps, visualise
        self.world, self._steps = World(book, layout), 0

    def obs_specs(self) -> dict[str, dict[str, Any]]:
        size = feature_count(len(self._book.kinds))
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
            "features": features(self.world),
            "features_dict": features_by_name(self.world),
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


class PyProcessCraftLab(Environment):
    """Shows (features, task name), and draws a new layout for each episode.

    Args:
        initial_env_name: The task, until `initial` or `step` names another.
        config: Its one key, `labels`, may give each task another name, which is then shown.
    """

    def __init__(
        self,
        env_sampler: EnvironmentFactory,
        initial_env_name: str,
        config: Mapping[str, Any] | None = None,
        num_action_repeats: int = 1,
        seed: int = 0,
    ) -> None:
        require_known_keys(config or {}, ["labels"], "Craft's config")
        self._labels = {task: task for task in env_sampler.task_names}
        self._labels |= (config or {}).get("labels", {})
        self._tasks_by_label = {label: task for task, label in self._labels.items()}
        self._sampler, self._next_task = env_sampler, initial_env_name
        self._repeats = range(num_action_repeats)
        self._random = np.random.default_rng(seed)
        size = feature_count(len(env_sampler.cookbook.kinds))
        names = self._labels.values()
        text = spaces.Text(max(map(len, names)), charset="".join(names))
        self.observation_space = spaces.Tuple([spaces.Box(0, np.inf, (size,)), text])
        self.action_space = spaces.Discrete(len(ACTIONS))

    def reset(self) -> tuple[Nest, Info]:
        self._lab = self._sampler.sample_environment(self._next_task, self._random)
        return self._observe(), {}

    def advance(self, action: int) -> tuple[Nest, float, bool, bool, Info]:
        for _ in self._repeats:
            reward, terminated, truncated = self._lab.advance(int(action))
            if terminated or truncated:
                break
        return self._observe(), reward, terminated, truncated, {}

    def initial(self, task_name: Any = None) -> Nest:
        self._ask_for(task_name)
        return super().initial()

    def step(self, action: int, task_name: Any = None) -> tuple[np.float32, np.bool_, Nest]:
        """A new task begins only when the episode ends."""
        self._ask_for(task_name)
        return super().step(action)

    def picture(self) -> np.ndarray:
        return self._lab.picture(_VIDEO_ZOOM)

    def close(self) -> None:
        """A world holds nothing but arrays."""

    def _ask_for(self, task_name: Any) -> None:
        if task_name is not None:
            name = np.asarray(task_name).item()
            name = name.decode() if isinstance(name, bytes) else name
            self._next_task = self._tasks_by_label.get(name, name)

    def _observe(self) -> Nest:
        return features(self._lab.world), self._labels[self._lab.task_name]
