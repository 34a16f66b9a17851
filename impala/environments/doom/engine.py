"""Sets up and starts ViZDoom's engine, which is a process of its own."""

import concurrent.futures
import contextlib
import os
import pathlib
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from impala.environments.doom.cfg import BUFFERS, PLAIN_KEYS
from impala.errors import UserError, suggestion
from impala.py_process import scratch

# The engine's 4:3 sizes. Its other shapes would change the field of view.
_SCREEN_WIDTHS = (160, 200, 256, 320, 400, 512, 640, 800, 1024, 1280, 1400, 1600)

_WORKING_FOLDER_LOCK = threading.Lock()


def configure(scenario: Mapping[str, Any], height: int, width: int, seed: int) -> Any:
    """Returns a `DoomGame` that is not yet started, and has no time limit."""
    import vizdoom

    game = vizdoom.DoomGame()
    for key, value in scenario.items():
        if key in PLAIN_KEYS or key in ("doom_scenario_path", "doom_game_path", "doom_map"):
            getattr(game, f"set_{key}")(value)
    if mode := scenario.get("automap_mode"):
        game.set_automap_mode(_member(vizdoom.AutomapMode, mode, "automap_mode"))
    if rate := scenario.get("audio_sampling_rate"):
        game.set_audio_sampling_rate(_member(vizdoom.SamplingRate, rate, "audio_sampling_rate"))
    for button in scenario["available_buttons"]:
        game.add_available_button(_member(vizdoom.Button, button, "button"))
    for button, limit in scenario["button_max_value"]:
        game.set_button_max_value(_member(vizdoom.Button, button, "button"), limit)
    for argument in scenario["game_args"]:
        game.add_game_args(argument)
    game.set_seed(seed)
    game.set_screen_resolution(getattr(vizdoom.ScreenResolution, _resolution(height, width)))
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_window_visible(False)
    game.set_sound_enabled(False)
    # The engine saves its settings on exit, when its working folder is long gone.
    game.set_doom_config_path(os.devnull)
    return game


def show(game: Any, variables: Sequence[str], buffers: Sequence[str], tics: int) -> None:
    """Puts these in the game's state. Notifications cover the last `tics`."""
    import vizdoom

    for name in variables:
        game.add_available_game_variable(_member(vizdoom.GameVariable, name, "game variable"))
    for name in BUFFERS:
        getattr(game, f"set_{name}_buffer_enabled")(name in buffers)
    game.set_notifications_buffer_size(tics)


def _member(enum: Any, name: str, kind: str) -> Any:
    known = enum.__members__
    if name.upper() not in known:
        advice = suggestion(name, known) or f" There are {', '.join(known)}."
        raise UserError(f"Doom has no {kind} {name}.{advice}")
    return known[name.upper()]


def _resolution(height: int, width: int) -> str:
    """Names the smallest screen that covers the frame, or else the largest."""
    needed = max(width, height * 4 / 3)
    screen_width = next((w for w in _SCREEN_WIDTHS if w >= needed), _SCREEN_WIDTHS[-1])
    return f"RES_{screen_width}X{screen_width * 3 // 4}"


def start(game: Any) -> None:
    """Starts the engine so that no file outlives it, however it ends."""
    import vizdoom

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
        try:
            starting.result()
        except vizdoom.ViZDoomNoOpenALSoundException:
            raise UserError(
                "Doom's audio needs the OpenAL library, which did not start. Install it, as with "
                "apt install libopenal1, or give --doom_buffers a list without audio, or none."
            ) from None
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
