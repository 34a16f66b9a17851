"""Adapters between Gymnasium's interface and `Environment`, in both directions."""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from impala.config.user_code import resolve
from impala.environments.base import CheckedEnvironment, Environment, EnvMaker, Info
from impala.errors import UserError
from impala.specs.spaces import require_supported
from impala.specs.trajectory import Nest


class FromGymnasium(CheckedEnvironment):
    """Hosts a Gymnasium environment, and closes it if its spaces are refused.

    `reset` and `advance` return what the environment returns, which may be Python numbers or wider
    floats than its space declares. A mask from a method `action_masks`, which is how sb3-contrib
    asks for one, is put into `info`.
    """

    def __init__(self, name: str, env: gymnasium.Env, seed: int) -> None:
        try:
            require_supported(name, env.observation_space, env.action_space)
        except UserError:
            env.close()
            raise
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._env = env
        self._seed: int | None = int(seed)
        self._closed = False
        self._action_masks: Any = None
        with contextlib.suppress(AttributeError):
            self._action_masks = env.get_wrapper_attr("action_masks")
        self._step: Any = self._step_and_ask if callable(self._action_masks) else env.step

    def reset(self) -> tuple[Nest, Info]:
        observation, info = self._env.reset(seed=self._seed)
        self._seed = None
        return observation, self._with_mask(info)

    def advance(self, action: Nest) -> tuple[Nest, float, bool, bool, Info]:
        return self._step(action)

    def uses_action_masks(self) -> bool:
        if self.reset()[1].get("action_mask") is not None:
            return True
        actions = copy.deepcopy(self.action_space)
        actions.seed(0)
        # The action may be one that the level refuses. A real fault will show in the workers.
        with contextlib.suppress(Exception):
            return self.advance(actions.sample())[4].get("action_mask") is not None
        return False

    def picture(self) -> np.ndarray | None:
        return np.asarray(self._env.render()) if self._env.render_mode == "rgb_array" else None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._env.close()

    def _step_and_ask(self, action: Nest) -> tuple[Nest, Any, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        masked = info if terminated else self._with_mask(info)
        return observation, reward, terminated, truncated, masked

    def _with_mask(self, info: Info) -> Info:
        if callable(self._action_masks) and info.get("action_mask") is None:
            return {**info, "action_mask": self._action_masks()}
        return info


class Wrapped(FromGymnasium):
    """A level of any family, inside the user's Gymnasium wrappers."""

    def __init__(self, name: str, maker: EnvMaker, wrappers: Sequence[str], seed: int) -> None:
        inner = maker.build(seed)
        super().__init__(name, wrap(_AsGymnasium(inner), wrappers), seed)
        self.has_lives = inner.has_lives


def wrap(env: gymnasium.Env, wrappers: Sequence[str]) -> gymnasium.Env:
    for name in wrappers:
        env = resolve(name, "env_wrappers")(env)
        if not isinstance(env, gymnasium.Env):
            raise UserError(f"{name} must return a Gymnasium environment, not {env!r}.")
    return env


class _AsGymnasium(gymnasium.Env):
    render_mode = "rgb_array"

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.observation_space = environment.observation_space
        self.action_space = environment.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Nest, dict]:
        super().reset(seed=seed)
        observation, info = self._environment.reset()
        # A wrapper may keep an observation, and an `Environment` may reuse its buffer.
        return copy.deepcopy(observation), dict(info)

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self._environment.advance(action)
        return copy.deepcopy(observation), reward, terminated, truncated, dict(info)

    def render(self) -> Any:
        return self._environment.picture()

    def close(self) -> None:
        self._environment.close()
