"""The Gymnasium family, and adapters between Gymnasium's interface and `Environment`."""

import contextlib
import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from impala.config.user_code import resolve
from impala.environments import gym_registry
from impala.environments.base import CheckedEnvironment, Environment, EnvMaker, Family, Info
from impala.errors import UserError
from impala.specs.spaces import Part, require_supported
from impala.specs.trajectory import Nest
from impala.specs.values import as_member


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
        """Returns `info` with the mask from the method `action_masks`, unless it has one."""
        if callable(self._action_masks) and info.get("action_mask") is None:
            return {**info, "action_mask": self._action_masks()}
        return info


class PyProcessGym(FromGymnasium):
    """One Gymnasium environment, with its own observations, rewards and time limit.

    Args:
        name: A registered id, or `my_module:MyEnv-v0` to import a module that registers it.
        config: Any of `kwargs` for `gymnasium.make`; `spec`, an `EnvSpec` to use in place of the
            registry's; `wrappers`, as `Config.env_wrappers`; `render`, to ask for pictures; `width`
            and `height`, to resize an observation that is an image; and `observation_size`, the
            number of values that an observation must have.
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
        kwargs = config.get("kwargs") or {}
        if config.get("render") and gym_registry.can_draw(spec):
            kwargs = {**kwargs, "render_mode": "rgb_array"}
        env = wrap(gym_registry.make(spec, kwargs), config.get("wrappers", ()))
        if num_action_repeats > 1:
            env = gymnasium.wrappers.RepeatAction(env, num_action_repeats)
        env = _resize_images(env, config.get("height"), config.get("width"))
        super().__init__(name, env, seed)
        expected = config.get("observation_size")
        if expected is not None and expected != (size := spaces.flatdim(env.observation_space)):
            self.close()
            raise UserError(f"observation_size is {expected}, but {name} shows {size} values.")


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
    """An `Environment` behind Gymnasium's interface, so that Gymnasium's wrappers fit it."""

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
        image = as_member(Part((), space), image)  # Resizing would hide a wrong one.
        # OpenCV drops a channel axis of length 1.
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA).reshape(shape)

    resized = spaces.Box(space.low.min(), space.high.max(), shape, dtype)
    return gymnasium.wrappers.TransformObservation(env, resize, resized)


def _is_image(space: spaces.Box) -> bool:
    if len(space.shape) == 3:
        return space.shape[2] <= 4 and space.dtype in (np.uint8, np.float32, np.float64)
    return len(space.shape) == 2 and space.dtype == np.uint8


class GymSettings(NamedTuple):
    num_action_repeats: int
    env_kwargs: Mapping[str, Any]
    env_wrappers: tuple[str, ...]
    video: bool


def _owns(level: str) -> bool:
    return ":" in level or re.search(r"-v\d+$", level) is not None or level in gymnasium.registry


def _check(levels: Sequence[str], settings: GymSettings) -> None:
    for level in levels:
        module, _ = gym_registry.split_id(level)
        # The user's module may be slow or unsafe to import here, so the probe process does that.
        if not module:
            gym_registry.find_spec(level)


def _maker(level: str, settings: GymSettings, is_test: bool) -> EnvMaker:
    module, _ = gym_registry.split_id(level)
    # A script or a notebook may have registered the id, and then no worker knows it.
    spec = None if module else gym_registry.portable(gym_registry.find_spec(level))
    return maker_from(level, spec, settings)


def maker_from(level: str, spec: EnvSpec | None, settings: GymSettings) -> EnvMaker:
    options: dict[str, Any] = {"kwargs": dict(settings.env_kwargs), "spec": spec}
    options |= {"wrappers": settings.env_wrappers, "render": settings.video}
    arguments = {
        "name": level,
        "config": options,
        "num_action_repeats": settings.num_action_repeats,
    }
    return EnvMaker(PyProcessGym, arguments)


FAMILY = Family("gym", _owns, gym_registry.known_ids, _check, _maker, GymSettings)
