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
from impala.environments import gym_packages, gym_registry
from impala.environments.base import CheckedEnvironment, Environment, EnvMaker, Family, Info
from impala.environments.mistakes import OLD_INTERFACE
from impala.errors import UserError
from impala.specs.spaces import Part, require_supported
from impala.specs.trajectory import Nest
from impala.specs.values import SpaceError, as_member, one_line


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
        gym_packages.stop_mujoco_timers()
        self._env = self.adapted = env
        self._seed: int | None = int(seed)
        self._closed = False
        self._action_masks: Any = None
        with contextlib.suppress(AttributeError):
            self._action_masks = env.get_wrapper_attr("action_masks")
        self._step: Any = self._step_and_ask if callable(self._action_masks) else env.step

    def reset(self) -> tuple[Nest, Info]:
        try:
            result = self._env.reset(seed=self._seed)
        except TypeError as error:
            if not re.search(r"reset\(\) got an unexpected keyword argument", str(error)):
                raise
            raise SpaceError(f"{error}. {OLD_INTERFACE}") from None
        self._seed = None
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (is_pair and isinstance(result[1], Mapping)):
            raise SpaceError(f"reset returned {one_line(result)}. {OLD_INTERFACE}")
        return result[0], self._with_mask(result[1])

    def advance(self, action: Nest) -> tuple[Nest, float, bool, bool, Info]:
        try:
            observation, reward, terminated, truncated, info = self._step(action)
        except ValueError as error:  # A wrapper may be the first to unpack the result.
            if "(expected 5, got 4)" not in str(error):
                raise
            raise SpaceError(f"step returned four values. {OLD_INTERFACE}") from None
        if type(reward) is np.ndarray:
            reward = _as_number(reward)
        return observation, reward, terminated, truncated, info

    def seed_episode(self, seed: int, gently: bool = False) -> bool:
        # A seed in `reset` may reload a simulator, or send it back to the start of its data.
        if not gently or self._seed is not None:
            self._seed = seed
        elif isinstance(own := self._env.unwrapped.np_random, np.random.RandomState):
            own.seed(seed)
        elif isinstance(getattr(own, "bit_generator", None), np.random.PCG64):
            own.bit_generator.state = np.random.PCG64(seed).state
        else:
            return False
        return True

    def uses_action_masks(self) -> bool:
        # Later masks are for the probe to find, which plays an episode.
        return self.reset()[1].get("action_mask") is not None

    def picture(self) -> np.ndarray | None:
        return gym_packages.draw(self._env) if self._env.render_mode == "rgb_array" else None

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
        name: A registered id; `my_module:MyEnv-v0`, to import a module that registers it; or a
            class or a function, as `my_module:MyEnv`. A path to a file may stand for the module.
        config: Any of `kwargs` for `gymnasium.make`; `spec`, an `EnvSpec` to use in place of the
            registry's; `wrappers`, as `Config.env_wrappers`; `render`, to ask for pictures; `width`
            and `height`, to resize an observation that is an image; and `observation_size`, the
            number of values that an observation must have. MiniGrid also reads `small_grids` and
            `missions`, as in `Config`.
        num_action_repeats: Steps of the environment for which an action is held.
        seed: Seeds the first reset. Without `seed_episode`, later ones continue that sequence.
    """

    def __init__(
        self,
        name: str,
        config: Mapping[str, Any] | None = None,
        num_action_repeats: int = 1,
        seed: int = 0,
    ) -> None:
        config = config or {}
        if config.get("render"):
            gym_packages.prepare_to_draw()
        spec = config.get("spec") or gym_registry.find_spec(name)
        kwargs = config.get("kwargs") or {}
        if config.get("render") and gym_registry.can_draw(spec):
            kwargs = {**kwargs, "render_mode": "rgb_array"}
        env = wrap(gym_registry.make(spec, kwargs), config.get("wrappers", ()))
        env = gym_packages.adapt_minigrid(
            env, config.get("small_grids", False), config.get("missions", True)
        )
        if num_action_repeats > 1:
            env = gymnasium.wrappers.TransformReward(env, _as_number)
            env = gymnasium.wrappers.RepeatAction(env, num_action_repeats)
        env = _resize_images(env, config.get("height"), config.get("width"))
        super().__init__(name, env, seed)
        if config.get("render") and (rate := env.metadata.get("render_fps")):
            self.steps_per_second = rate / num_action_repeats
        expected = config.get("observation_size")
        if expected is not None and expected != (size := spaces.flatdim(env.observation_space)):
            self.close()
            raise UserError(f"observation_size is {expected}, but {name} shows {size} values.")


class Wrapped(FromGymnasium):
    """A level of any family, inside the user's Gymnasium wrappers."""

    def __init__(self, name: str, maker: EnvMaker, wrappers: Sequence[str], seed: int) -> None:
        self._inner = inner = maker.build(seed)
        super().__init__(name, wrap(_AsGymnasium(inner), wrappers), seed)
        self.has_lives = inner.has_lives

    def seed_episode(self, seed: int, gently: bool = False) -> bool:
        return self._inner.seed_episode(seed, gently) and super().seed_episode(seed, gently)


def _as_number(reward: Any) -> Any:
    if not isinstance(reward, np.ndarray):
        return reward
    if reward.size != 1:
        raise SpaceError(f"The reward is {one_line(reward)}. Return one number, such as their sum.")
    return reward.item()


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
    video: bool | str
    render: bool
    small_grids: bool
    missions: bool


def _owns(level: str) -> bool:
    return ":" in level or re.search(r"-v\d+$", level) is not None or level in gymnasium.registry


def _check(levels: Sequence[str], settings: GymSettings) -> None:
    for level in levels:
        # A module may be slow or unsafe to import here, so the probe process does that.
        if not gym_registry.needs_an_import(level):
            gym_registry.find_spec(level)


def _maker(level: str, settings: GymSettings, is_test: bool) -> EnvMaker:
    if gym_registry.needs_an_import(level):
        return maker_from(level, None, settings)
    # A script or a notebook may have registered the id, and then no worker knows it.
    return maker_from(level, gym_registry.portable(gym_registry.find_spec(level)), settings)


def maker_from(level: str, spec: EnvSpec | None, settings: GymSettings) -> EnvMaker:
    options: dict[str, Any] = {"kwargs": dict(settings.env_kwargs), "spec": spec}
    options |= {"wrappers": settings.env_wrappers, "render": settings.video or settings.render}
    options |= {"small_grids": settings.small_grids, "missions": settings.missions}
    arguments = {
        "name": level,
        "config": options,
        "num_action_repeats": settings.num_action_repeats,
    }
    return EnvMaker(PyProcessGym, arguments)


FAMILY = Family("gym", _owns, gym_registry.known_ids, _check, _maker, GymSettings)
