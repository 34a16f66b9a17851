"""ViZDoom's single-player scenarios, seen as small colour frames."""

import concurrent.futures
import contextlib
import math
import os
import pathlib
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from impala.environments.base import Environment, EnvMaker, Family, Info
from impala.environments.level_checks import refuse_env_kwargs, require_known
from impala.py_process import scratch

_PREFIX = "doom_"

# ViZDoom's other scenarios are multi-player (cig, multi, multi_duel) or need game files that it
# does not ship (doom, doom2, oblige).
LEVELS = (
    "doom_basic",
    "doom_basic_audio",
    "doom_basic_notifications",
    "doom_deadly_corridor",
    "doom_deathmatch",
    "doom_defend_the_center",
    "doom_defend_the_line",
    "doom_freedoom1",
    "doom_freedoom2",
    "doom_health_gathering",
    "doom_health_gathering_supreme",
    "doom_learning",
    "doom_my_way_home",
    "doom_predict_position",
    "doom_rocket_basic",
    "doom_simpler_basic",
    "doom_take_cover",
)

# One of each task that can be learned from the screen.
SUITE = (
    "doom_basic",
    "doom_deadly_corridor",
    "doom_defend_the_center",
    "doom_defend_the_line",
    "doom_health_gathering",
    "doom_my_way_home",
    "doom_predict_position",
    "doom_take_cover",
)

# Every button that some scenario has. Stored agents depend on this order.
_ALL_BUTTONS = (
    *(f"SELECT_WEAPON{number}" for number in range(1, 8)),
    *("SELECT_NEXT_WEAPON", "SELECT_PREV_WEAPON", "USE"),
    *("LOOK_UP_DOWN_DELTA", "TURN_LEFT_RIGHT_DELTA", "MOVE_LEFT_RIGHT_DELTA"),
    *("MOVE_BACKWARD", "MOVE_FORWARD", "TURN_LEFT", "TURN_RIGHT"),
    *("MOVE_LEFT", "MOVE_RIGHT", "ATTACK"),
)

# This game has no map01, the default, and the engine hangs on a missing map.
_FIRST_MAPS = {"doom_freedoom1": "E1M1"}

# These only change what another button does, so alone they would be further no-ops.
_MODIFIER_BUTTONS = ("SPEED", "STRAFE")

# Each tic. Turning (degrees) and side-stepping are a running player's; looking is in degrees.
_DELTA_STEPS = {
    "TURN_LEFT_RIGHT_DELTA": 7.0,
    "MOVE_LEFT_RIGHT_DELTA": 40.0,
    "LOOK_UP_DOWN_DELTA": 1.0,
}

# The engine's 4:3 sizes. Its other shapes would change the field of view.
_SCREEN_WIDTHS = (160, 200, 256, 320, 400, 512, 640, 800, 1024, 1280, 1400, 1600)

_WORKING_FOLDER_LOCK = threading.Lock()


class PyProcessDoom(Environment):
    """One scenario, in an engine process of its own.

    Observations are [height, width, 3] uint8, RGB. Action 0 does nothing, and each of the others
    holds one button, last button first, as in ViZDoom's Gymnasium wrapper.

    Args:
        level: One of `LEVELS`.
        config: Any of `width` (96), `height` (72) and `all_buttons`, which gives every scenario the
            same actions and masks those that it lacks.
        num_action_repeats: Tics for which an action is held.
        seed: Seeds the sequence of episodes.
    """

    def __init__(
        self,
        level: str,
        config: Mapping[str, Any] | None = None,
        num_action_repeats: int = 4,
        seed: int = 0,
    ) -> None:
        _require_known(level)
        import cv2

        cv2.setNumThreads(0)
        self._cv2 = cv2
        config = config or {}
        height, width = config.get("height", 72), config.get("width", 96)
        self._size = (width, height)
        self._frame = np.zeros((height, width, 3), np.uint8)
        self._repeats = num_action_repeats

        game = _configure(level, height, width, seed)
        # The engine gives no frame after its own time limit, and a truncation needs one.
        self._episode_tics = game.get_episode_timeout() or math.inf
        self._tics_left = self._episode_tics
        game.set_episode_timeout(0)
        buttons = [button.name for button in game.get_available_buttons()]
        self._actions = _actions(_ALL_BUTTONS if config.get("all_buttons") else buttons, buttons)
        self._info: Info = {}
        if config.get("all_buttons"):
            self._info = {"action_mask": np.array([True, *map(any, self._actions[1:])])}
        self._screen = self._frame
        self.observation_space = gymnasium.spaces.Box(0, 255, self._frame.shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        _start(game)
        self._game = game

    def reset(self) -> tuple[np.ndarray, Info]:
        self._game.new_episode()
        self._tics_left = self._episode_tics
        return self._observe(), self._info

    def advance(self, action: int) -> tuple[np.ndarray, float, bool, bool, Info]:
        tics = min(self._repeats, self._tics_left)
        reward = self._game.make_action(self._actions[action], tics)
        self._tics_left -= tics
        if self._game.is_episode_finished():
            return self._frame, reward, True, False, {}
        return self._observe(), reward, False, self._tics_left == 0, {}

    def uses_action_masks(self) -> bool:
        return bool(self._info)

    def picture(self) -> np.ndarray:
        return self._screen

    def close(self) -> None:
        self._game.close()

    def _observe(self) -> np.ndarray:
        # INTER_AREA takes over four times as long at the default size.
        self._screen = screen = self._game.get_state().screen_buffer
        self._cv2.resize(screen, self._size, self._frame, interpolation=self._cv2.INTER_LINEAR)
        return self._frame


def _configure(level: str, height: int, width: int, seed: int) -> Any:
    """Returns the scenario's `DoomGame`, not yet started, with only the screen turned on."""
    import vizdoom

    game = vizdoom.DoomGame()
    game.load_config(os.path.join(vizdoom.scenarios_path, level.removeprefix(_PREFIX) + ".cfg"))
    if level in _FIRST_MAPS:
        game.set_doom_map(_FIRST_MAPS[level])
    game.set_seed(seed)
    game.set_screen_resolution(getattr(vizdoom.ScreenResolution, _resolution(height, width)))
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_window_visible(False)
    game.set_sound_enabled(False)
    game.set_audio_buffer_enabled(False)
    game.set_automap_buffer_enabled(False)
    game.set_notifications_buffer_enabled(False)
    game.clear_available_game_variables()
    # The engine saves its settings on exit, when its working folder is long gone.
    game.set_doom_config_path(os.devnull)
    return game


def _resolution(height: int, width: int) -> str:
    """Names the smallest screen that covers the frame, or else the largest."""
    needed = max(width, height * 4 / 3)
    screen_width = next((w for w in _SCREEN_WIDTHS if w >= needed), _SCREEN_WIDTHS[-1])
    return f"RES_{screen_width}X{screen_width * 3 // 4}"


def _actions(offered: Sequence[str], buttons: Sequence[str]) -> list[list[float]]:
    """Returns the value of each of the scenario's `buttons`, for each action on `offered` ones."""
    actions = [[0.0] * len(buttons)]
    for button in reversed(offered):
        if button not in _MODIFIER_BUTTONS:
            step = _DELTA_STEPS.get(button)
            for value in (-step, step) if step else (1.0,):
                actions.append([value if other == button else 0.0 for other in buttons])
    return actions


def _start(game: Any) -> None:
    """Starts the engine so that no file outlives it, however it ends."""
    # The engine writes to its working folder, and obeys a `_vizdoom.cfg` that it finds there.
    with (
        _WORKING_FOLDER_LOCK,
        tempfile.TemporaryDirectory(prefix="impala-doom-") as folder,
        contextlib.chdir(folder),
        concurrent.futures.ThreadPoolExecutor(1) as helper,
    ):
        starting = helper.submit(game.init)
        # The files appear as it starts, and a worker may be killed before it has finished.
        while not (files := _shared_files(game)) and not starting.done():
            os.sched_yield()
        for file in files:
            scratch.adopt(file)
        starting.result()
    # Both sides have mapped these by now, and the memory lasts as long as the mappings do.
    for file in _shared_files(game):
        file.unlink(missing_ok=True)


def _shared_files(game: Any) -> list[pathlib.Path]:
    import vizdoom

    try:
        instance = game.get_instance_id()
    except vizdoom.ViZDoomIsNotRunningException:
        return []
    kinds = ("SM", "MQCtr", "MQDoom") if instance else ()
    return [pathlib.Path(f"/dev/shm/ViZDoom{kind}{instance}") for kind in kinds]


class DoomSettings(NamedTuple):
    width: int
    height: int
    num_action_repeats: int
    all_buttons: bool
    env_kwargs: Mapping[str, Any]


def _require_known(level: str) -> None:
    require_known(level, LEVELS, "Doom scenario", f"The scenarios are {', '.join(LEVELS)}.")


def _check(levels: Sequence[str], settings: DoomSettings) -> None:
    for level in levels:
        _require_known(level)
        refuse_env_kwargs(level, settings.env_kwargs)


def _maker(level: str, settings: DoomSettings, is_test: bool) -> EnvMaker:
    arguments = {
        "level": level,
        "config": {name: getattr(settings, name) for name in ("width", "height", "all_buttons")},
        "num_action_repeats": settings.num_action_repeats,
    }
    return EnvMaker(PyProcessDoom, arguments)


FAMILY = Family(
    "doom",
    lambda level: level.startswith(_PREFIX),
    lambda: LEVELS,
    _check,
    _maker,
    DoomSettings,
    shares_a_core=True,
)
