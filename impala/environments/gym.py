"""Any registered Gymnasium environment, the user's own included."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from impala.config import Config
from impala.environments import gym_registry
from impala.environments.base import Environment, Family, Info, Recipe
from impala.errors import UserError
from impala.trajectory import Nest


class PyProcessGym(Environment):
    """One Gymnasium environment, with its own observations, rewards and time limit.

    `reset` and `advance` return what the environment returns, which may be Python numbers or wider
    floats than its space declares. `initial` and `step` convert to the space's dtypes.

    Args:
        name: A registered id, or `my_module:MyEnv-v0` to import a module that registers it.
        config: Any of `kwargs` for `gymnasium.make`; `spec`, an `EnvSpec` to use in place of the
            registry's; `width` and `height`, to resize an observation that is an image; and
            `observation_size`, the number of values that an observation must have.
        num_action_repeats: Steps of the environment for which an action is held.
        seed: Seeds the first reset; later episodes continue the environment's own sequence.
    """

    def __init__(
        self,
        name: str,
        config: Mapping[str, Any] | None = None,
        num_action_repeats: int = 1,
        seed: int = 0,
    ) -> None:
        config = config or {}
        spec = config.get("spec") or gym_registry.find_spec(name)
        env = gym_registry.make(spec, config.get("kwargs") or {})
        try:
            _check_observations(name, env.observation_space)
            env = _count_actions_from_zero(name, env)
            if num_action_repeats > 1:
                env = _RepeatAction(env, num_action_repeats)
            env = _resize_images(env, config.get("height"), config.get("width"))
            _check_size(name, env.observation_space, config.get("observation_size"))
        except UserError:
            env.close()
            raise
        assert isinstance(env.action_space, spaces.Discrete)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._env = env
        self._step: Any = env.step
        self._seed: int | None = int(seed)
        self._closed = False

    def reset(self) -> tuple[Nest, Info]:
        observation, info = self._env.reset(seed=self._seed)
        self._seed = None
        return observation, info

    def uses_action_masks(self) -> bool:
        return "action_mask" in self.reset()[1]

    def advance(self, action: int) -> tuple[Nest, float, bool, bool, Info]:
        return self._step(action)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._env.close()

    def initial(self) -> Nest:
        return _convert(super().initial(), self.observation_space)

    def step(self, action: int) -> tuple[np.float32, np.bool_, Nest]:
        reward, done, observation = super().step(action)
        return reward, done, _convert(observation, self.observation_space)


class _RepeatAction(gymnasium.Wrapper):
    """Holds an action, sums the rewards and stops at the end of the episode."""

    def __init__(self, env: gymnasium.Env, repeats: int) -> None:
        super().__init__(env)
        self._repeats = repeats

    def step(self, action: int) -> tuple[Nest, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._repeats):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def _convert(observation: Nest, space: gymnasium.Space) -> Nest:
    if isinstance(space, spaces.Dict):
        return {key: _convert(observation[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_convert(*pair) for pair in zip(observation, space.spaces, strict=True))
    return np.asarray(observation, space.dtype)


def _check_observations(name: str, space: gymnasium.Space) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        for part in space.values() if isinstance(space, spaces.Dict) else space.spaces:
            _check_observations(name, part)
    elif not isinstance(space, spaces.Box | spaces.Discrete):
        raise UserError(
            f"{name} has observations of the space {space}, which is not supported. Use Box, "
            "Discrete, or a Tuple or Dict of those."
        )


def _check_size(name: str, space: gymnasium.Space, expected: int | None) -> None:
    if expected is not None and expected != (size := spaces.flatdim(space)):
        raise UserError(f"observation_size is {expected}, but {name} shows {size} values.")


def _count_actions_from_zero(name: str, env: gymnasium.Env) -> gymnasium.Env:
    space = env.action_space
    if not isinstance(space, spaces.Discrete):
        raise UserError(
            f"{name} has actions of the space {space}, and only Discrete actions are supported."
        )
    if not (start := int(space.start)):
        return env
    return gymnasium.wrappers.TransformAction(
        env, lambda action: action + start, spaces.Discrete(int(space.n))
    )


def _resize_images(env: gymnasium.Env, height: int | None, width: int | None) -> gymnasium.Env:
    space = env.observation_space
    if not (height or width) or not isinstance(space, spaces.Box) or not _is_image(space):
        return env
    import cv2

    cv2.setNumThreads(0)
    shape = (height or space.shape[0], width or space.shape[1], *space.shape[2:])
    dtype: Any = space.dtype

    def resize(image: Nest) -> np.ndarray:
        size = (shape[1], shape[0])
        # OpenCV drops a channel axis of length 1.
        return cv2.resize(np.asarray(image, dtype), size, interpolation=cv2.INTER_AREA).reshape(
            shape
        )

    resized = spaces.Box(space.low.min(), space.high.max(), shape, dtype)
    return gymnasium.wrappers.TransformObservation(env, resize, resized)


def _is_image(space: spaces.Box) -> bool:
    if len(space.shape) == 3:
        return space.shape[2] <= 4 and space.dtype in (np.uint8, np.float32, np.float64)
    return len(space.shape) == 2 and space.dtype == np.uint8


def _owns(level: str) -> bool:
    return ":" in level or re.search(r"-v\d+$", level) is not None or level in gymnasium.registry


def _check(levels: Sequence[str], config: Config) -> None:
    for level in levels:
        module, _ = gym_registry.split_id(level)
        # The user's module may be slow or unsafe to import here, so the probe process does that.
        if not module:
            gym_registry.find_spec(level)


def _recipe(level: str, config: Config, is_test: bool) -> Recipe:
    settings: dict[str, Any] = {"kwargs": dict(config.env_kwargs)}
    module, _ = gym_registry.split_id(level)
    if not module:
        # A script or a notebook may have registered the id, and then no worker knows it.
        settings["spec"] = gym_registry.portable(gym_registry.find_spec(level))
    return Recipe(
        PyProcessGym,
        {
            "name": level,
            "config": settings,
            "num_action_repeats": config.num_action_repeats,
            "seed": config.seed,
        },
    )


FAMILY = Family("gym", _owns, gym_registry.known_ids, _check, _recipe)
