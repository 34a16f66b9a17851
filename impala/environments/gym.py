"""Any registered Gymnasium environment, the user's own included."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from impala.config.schema import Config
from impala.environments import gym_registry
from impala.environments.base import EnvMaker, Family
from impala.environments.gym_adapter import FromGymnasium, wrap
from impala.errors import UserError
from impala.specs.spaces import Part
from impala.specs.trajectory import Nest
from impala.specs.values import as_member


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


def _owns(level: str) -> bool:
    return ":" in level or re.search(r"-v\d+$", level) is not None or level in gymnasium.registry


def _check(levels: Sequence[str], config: Config) -> None:
    for level in levels:
        module, _ = gym_registry.split_id(level)
        # The user's module may be slow or unsafe to import here, so the probe process does that.
        if not module:
            gym_registry.find_spec(level)


def _maker(level: str, config: Config, is_test: bool) -> EnvMaker:
    module, _ = gym_registry.split_id(level)
    # A script or a notebook may have registered the id, and then no worker knows it.
    spec = None if module else gym_registry.portable(gym_registry.find_spec(level))
    return maker_from(level, spec, config)


def maker_from(level: str, spec: EnvSpec | None, config: Config) -> EnvMaker:
    settings: dict[str, Any] = {"kwargs": dict(config.env_kwargs), "spec": spec}
    settings |= {"wrappers": config.env_wrappers, "render": config.video}
    return EnvMaker(
        PyProcessGym,
        {
            "name": level,
            "config": settings,
            "num_action_repeats": config.num_action_repeats,
            "seed": config.seed,
        },
    )


FAMILY = Family("gym", _owns, gym_registry.known_ids, _check, _maker)
