"""The EnvPool family, whose simulators are written in C++ and step a whole batch in one call."""

import contextlib
import ctypes
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree
from gymnasium import spaces

from impala.environments.base import CheckedEnvironment, EnvMaker, Family, Info
from impala.environments.gym_packages import MISSION_SPACE, as_codes
from impala.environments.level_checks import (
    refuse_action_repeats,
    require_extra,
    require_known,
    require_known_keys,
)
from impala.errors import UserError
from impala.specs.spaces import require_supported
from impala.specs.trajectory import Nest

PREFIX = "envpool:"

# Patterns for the keys of env_kwargs that are refused, with the reasons.
_REFUSED = {
    "num_envs|batch_size|num_threads|thread_affinity_offset|max_num_players": (
        "The trainer lays out the batch: use --num_actors and --num_workers"
    ),
    "(env_)?seed": "Use --seed",
    "render_mode|render_env_id": "Use --video or --render with --mode=test",
    "reward_clip": "Reported returns are raw: use --reward_clipping=abs_one",
    "episodic_life": "Reported returns cover a whole game: leave it out",
    ".*_(path|file|dir)": "A stored setting must not choose the files to load: leave it out",
}


class EnvPoolSettings(NamedTuple):
    env_kwargs: Mapping[str, Any]
    num_action_repeats: int
    video: bool | str
    render: bool
    small_grids: bool
    missions: bool


class EnvPoolBatch:
    """One environment for each seed, with the methods and spaces of a Gymnasium vector environment.

    An episode's last observation comes with its flag. The next `step` resets that environment,
    ignores its action and gives a reward of 0.
    """

    def __init__(self, name: str, settings: EnvPoolSettings, seeds: Sequence[int]) -> None:
        self._pool, suite = _make(name, settings, seeds)
        # It warns about the bounds that are replaced here.
        with warnings.catch_warnings(action="ignore"):
            observations = _with_true_bounds(self._pool.observation_space)
            self.single_action_space = self._pool.action_space
        self._ended = np.zeros(len(seeds), bool)
        self._is_minigrid = suite == "minigrid"
        if self._is_minigrid:
            parts = {key: observations[key] for key in ("direction", "image")}
            parts |= {"image": as_codes(parts["image"])} if settings.small_grids else {}
            observations = spaces.Dict(
                parts | ({"mission": MISSION_SPACE} if settings.missions else {})
            )
        self.single_observation_space = observations
        self._has_missions = self._is_minigrid and settings.missions
        require_supported(name, observations, self.single_action_space)

    def reset(self) -> tuple[Nest, Info]:
        observation, info = self._pool.reset()
        self._ended[:] = False
        return self._decoded(observation), info

    def step(self, action: Nest) -> tuple[Nest, np.ndarray, np.ndarray, np.ndarray, Info]:
        observation, reward, terminated, truncated, info = self._pool.step(action)
        # DeepMind Control would repeat the last reward in the step that resets.
        reward, self._ended = np.where(self._ended, 0, reward), terminated | truncated
        return self._decoded(observation), reward, terminated, truncated, info

    def render(self) -> np.ndarray | None:
        return self._pool.render()[0] if self._pool.render_mode else None

    def close(self) -> None:
        self._pool.close()

    def _decoded(self, observation: Nest) -> Nest:
        if self._has_missions:  # They come as rows of bytes, padded with zeros.
            rows = observation["mission"]
            observation["mission"] = rows.view(f"S{rows.shape[1]}")[:, 0].astype(str)
        return observation


class EnvPoolLevel(CheckedEnvironment):
    """A batch of one, for whatever needs environments one by one, such as a test."""

    def __init__(self, name: str, settings: EnvPoolSettings, seed: int) -> None:
        self._batch = EnvPoolBatch(name, settings, [seed])
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space

    def reset(self) -> tuple[Nest, Info]:
        return _only_row(self._batch.reset())

    def advance(self, action: Nest) -> tuple[Nest, float, bool, bool, Info]:
        actions = tree.map_structure(lambda part: np.asarray(part)[None], action)
        observation, reward, terminated, truncated, info = _only_row(self._batch.step(actions))
        return observation, float(reward), bool(terminated), bool(truncated), info

    def picture(self) -> np.ndarray | None:
        return self._batch.render()

    def close(self) -> None:
        self._batch.close()


def _only_row(batch: Nest) -> Nest:
    return tree.map_structure(lambda values: values[0], batch)


def _make(name: str, settings: EnvPoolSettings, seeds: Sequence[int]) -> tuple[Any, str]:
    """Returns EnvPool's own object, and the name of the suite that the level belongs to."""
    draws = settings.video or settings.render
    lacks_egl = (draws or settings.env_kwargs.get("from_pixels")) and not _load_egl()
    from envpool.registration import registry

    task, kwargs = name.removeprefix(PREFIX), dict(settings.env_kwargs)
    require_known(task, registry.specs, "EnvPool id", "envpool.list_all_envs() lists them.")
    suite = registry.specs[task][0].split(".")[1]
    if suite == "vizdoom":  # Its settings name a program to start, and its buttons have no bounds.
        raise UserError(f"{name} is not supported. Use a Doom level, such as doom_basic.")
    if suite == "mujoco" and lacks_egl:
        raise UserError(
            f"{name} draws through EGL. On Debian, install libegl1 and libgl1-mesa-dri."
        )
    try:
        defaults = registry.make_spec(task).config._asdict()
    except ImportError as error:
        raise UserError(f"{name} needs a library that is not installed: {error}") from None
    if defaults["max_num_players"] != 1:
        raise UserError(f"{name} has several players. Use a pettingzoo: level for such games.")
    pixels = "from_pixels", "render_width", "render_height", "render_camera_id"
    require_known_keys(kwargs, [*defaults, *pixels], name)
    options = {"render_mode": "rgb_array"} if draws else {}
    try:
        # Each worker is a process already, so one thread each fills the cores.
        pool = registry.make_gymnasium(
            task, num_envs=len(seeds), num_threads=1, seed=list(seeds), **options, **kwargs
        )
    except (TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{name} cannot be made with env_kwargs {kwargs}: {cause}") from None
    return pool, suite


def _load_egl() -> bool:
    """EnvPool's MuJoCo exits when it draws, unless this was loaded before EnvPool was imported."""
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL))
    return False


def _with_true_bounds(space: Any) -> Any:
    """For no bounds, EnvPool declares the least positive float and the greatest."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _with_true_bounds(part) for key, part in space.items()})
    if isinstance(space, spaces.Box) and space.dtype and space.dtype.kind == "f":
        dtype: Any = space.dtype
        if (space.low == np.finfo(dtype).tiny).all():
            return spaces.Box(-np.inf, np.inf, space.shape, dtype)
    return space


def _check(levels: Sequence[str], settings: EnvPoolSettings) -> None:
    require_extra("envpool", "envpool")
    refuse_action_repeats(levels[0], settings.num_action_repeats)
    for key in settings.env_kwargs:
        for pattern, reason in _REFUSED.items():
            if re.fullmatch(pattern, key):
                raise UserError(f"{levels[0]} cannot take the env_kwargs key {key}. {reason}.")


def _maker(level: str, settings: EnvPoolSettings, is_test: bool) -> EnvMaker:
    plain = settings._replace(env_kwargs=dict(settings.env_kwargs))
    return EnvMaker(EnvPoolLevel, {"name": level, "settings": plain})


FAMILY = Family(
    "envpool", lambda level: level.startswith(PREFIX), list, _check, _maker, EnvPoolSettings
)
