"""The packages of the usual benchmarks: which ids each registers, and what each needs to work."""

import contextlib
import importlib
import importlib.util
import io
import os
import re
import sys
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from impala.config.user_code import check_module
from impala.environments.level_checks import install_advice
from impala.errors import UserError


class Package(NamedTuple):
    ids: str  # A pattern for the start of each.
    name: str  # As pip knows it.
    extra: str
    modules: tuple[str, ...]  # The first one registers the ids.


_HIGHWAY = (
    "exit|highway|intersection|lane-keeping|merge|parking|racetrack|random-road|roundabout|"
    "two-way|u-turn"
)
_ROBOTICS = (
    "AdroitHand|(Ant|Point)Maze_|Fetch(Pick|Push|Reach|Slide)|FrankaKitchen|Hand(Manipulate|Reach)"
)
PACKAGES = (
    Package("MiniGrid-|BabyAI-", "minigrid", "minigrid", ("minigrid",)),
    Package("MinAtar/", "minatar", "minatar", ("minatar.gym",)),
    Package(_ROBOTICS, "gymnasium-robotics", "robotics", ("gymnasium_robotics",)),
    Package(f"({_HIGHWAY})-", "highway-env", "highway", ("highway_env",)),
    Package("dm_control/", "shimmy[dm-control]", "dm-control", ("shimmy", "dm_control")),
)

MISSION_SPACE = spaces.Text(512, min_length=0)
# A cell of MiniGrid is the codes of an object, a colour and a state. It declares them as pixels.
_TOP_CODE = 10
_ONE_HOT_CODES = 20
_DRAWING_ADVICE = (
    "MuJoCo draws through OpenGL. Without a display, install EGL (on Debian, libegl1 and "
    "libgl1-mesa-dri), or install OSMesa and set MUJOCO_GL=osmesa."
)


def package_of(env_id: str) -> Package | None:
    """Returns the package that would register an id. Refuses one that is not installed."""
    package = next((one for one in PACKAGES if re.match(one.ids, env_id)), None)
    if package and not all(importlib.util.find_spec(m.partition(".")[0]) for m in package.modules):
        raise UserError(f"{env_id} needs {package.name}. {install_advice(package.extra)}")
    return package


def register_ids(package: Package) -> None:
    # Or every worker would repeat their notices about other ids and about the missing display.
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        module = importlib.import_module(package.modules[0])
        if package.name == "minatar":
            module.register_envs()


def check_settings(kwargs: Mapping[str, Any]) -> None:
    """highway-env imports the class that a setting names, so it is held to the rule for names."""
    for key, value in kwargs.items():
        if isinstance(value, Mapping):
            check_settings(value)
        elif key == "other_vehicles_type" and "." in str(value):
            check_module(str(value).rpartition(".")[0], str(value), "level_name")


def refuse_a_known_clash(env_id: str, error: Exception) -> None:
    if isinstance(error, AssertionError) and re.match(_ROBOTICS, env_id):
        version = getattr(sys.modules.get("mujoco"), "__version__", "0.0")
        if tuple(map(int, version.split(".")[:2])) >= (3, 12):
            raise UserError(
                f"gymnasium-robotics cannot build {env_id} with mujoco {version}. Install an "
                "earlier one with: pip install 'mujoco<3.12'"
            ) from error


def prepare_to_draw() -> None:
    """Lets MuJoCo draw without a display. It reads this variable when it is imported."""
    if not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        os.environ.setdefault("MUJOCO_GL", "egl")


def stop_mujoco_timers() -> None:
    """Each new simulation has MuJoCo time its stages, at a tenth of a small robot's step."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and not mujoco.get_mjcb_time():  # It returns only a user's own timer.
        mujoco.set_mjcb_time(None)


def draw(env: gymnasium.Env) -> np.ndarray:
    """Returns the environment's picture as bytes."""
    # Of several MuJoCo environments in a process, each would draw in the context of the last.
    if viewer := getattr(getattr(env.unwrapped, "mujoco_renderer", None), "viewer", None):
        viewer.make_context_current()
    try:
        picture = np.asarray(env.render())
    except Exception as error:
        if not re.search(r"OpenGL|EGL|GLFW|gladLoad", f"{type(error).__name__} {error}"):
            raise
        raise UserError(f"The level cannot draw: {error}. {_DRAWING_ADVICE}") from error
    is_in_shares = picture.dtype.kind == "f" and picture.max() <= 1  # As in MinAtar.
    return (255 * picture).astype(np.uint8) if is_in_shares else picture


def adapt_minigrid(env: gymnasium.Env, small_grids: bool, missions: bool) -> gymnasium.Env:
    """Gives MiniGrid's observations spaces that a network can read. Their values are unchanged."""
    minigrid: Any = sys.modules.get("minigrid.minigrid_env")
    if not (minigrid and isinstance(env.unwrapped, minigrid.MiniGridEnv)):
        return env
    if babyai := sys.modules.get("minigrid.envs.babyai.core.roomgrid_level"):
        vars(babyai)["print"] = lambda *_: None  # It prints each layout that it draws again.
    inner: Any = env.unwrapped
    view = inner.agent_view_size, inner.agent_view_size
    grids: list[Any] = [(*view, 3), (*view, _ONE_HOT_CODES), (inner.width, inner.height, 3)]
    if type(outer := cast(Any, env)).__name__ == "FlatObsWrapper":
        holds_codes = outer.env.observation_space["image"].shape in grids
        grids += [env.observation_space.shape] if holds_codes else []

    def adapt(space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            kept = (key for key in space if missions or key != "mission")
            return spaces.Dict({key: adapt(space[key]) for key in kept})
        if isinstance(space, minigrid.MissionSpace):
            return MISSION_SPACE
        return as_codes(space) if small_grids and space.shape in grids else space

    adapted: gymnasium.Env = gymnasium.Wrapper(env)
    adapted.observation_space = adapt(env.observation_space)
    return adapted


def as_codes(grid: spaces.Box) -> spaces.Box:
    is_as_pixels = grid.dtype == np.uint8 and grid.high.max() == 255
    return spaces.Box(0, _TOP_CODE, grid.shape, np.uint8) if is_as_pixels else grid
