"""One level in a process of its own, as `create_environment` hosts it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from impala.environments import isolation
from impala.environments.base import EnvMaker
from impala.specs.trajectory import Nest


class Standalone:
    """Does for one `Environment` what a host does for a batch: seeding, and the time limit."""

    def __init__(self, maker: EnvMaker, seed: int, max_episode_steps: int | None) -> None:
        isolation.seed_globally(seed)
        self._environment = maker.build(seed)
        self._limit, self._steps = max_episode_steps, 0

    def initial(self, *task_name: Any) -> Nest:
        self._steps = 0
        return self._environment.initial(*task_name)

    def step(self, action: Nest, *task_name: Any) -> tuple[np.float32, np.bool_, Nest]:
        reward, done, observation = self._environment.step(action, *task_name)
        self._steps = 0 if done else self._steps + 1
        if self._steps == self._limit:
            return reward, np.True_, self.initial()
        return reward, done, observation

    def close(self) -> None:
        self._environment.close()

    @staticmethod
    def _tensor_specs(
        method_name: str, kwargs: Mapping[str, Any], constructor_kwargs: Mapping[str, Any]
    ) -> Nest:
        maker = constructor_kwargs["maker"]
        return maker.cls._tensor_specs(method_name, kwargs, maker.kwargs)
