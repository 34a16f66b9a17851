"""Craft as the trainer plays it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from impala.environments.base import Environment, Info
from impala.environments.craft.features import feature_count, features
from impala.environments.craft.lab import ACTIONS, EnvironmentFactory
from impala.environments.level_checks import require_known_keys
from impala.specs.trajectory import Nest

_VIDEO_ZOOM = 3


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
