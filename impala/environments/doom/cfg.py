"""Reads a ViZDoom .cfg file.

ViZDoom's own reader skips the lines that it cannot read, and lets a file choose the program to
start. So the engine never sees the file, only the values that pass here.
"""

import math
import re
from pathlib import Path
from typing import Any

from impala.config.files import MAX_FILE_BYTES
from impala.errors import UserError, suggestion

_REWARDS = "living death map_exit kill frag secret item health armor hit hit_taken damage_made"
_RENDERED = (
    "hud minimal_hud weapon crosshair decals particles effects_sprites messages corpses "
    "screen_flashes all_frames"
)
_AUTOMAP = "rotate render_textures render_objects_as_sprites"
BUFFERS = ("depth", "labels", "automap", "audio", "notifications")

# `DoomGame` has a setter for each of these, which takes the value as it is.
PLAIN_KEYS: dict[str, type] = {
    **{f"{name}_reward": float for name in (*_REWARDS.split(), "damage_taken")},
    **{f"{name}_penalty": float for name in ("death", "hit_taken", "damage_taken")},
    **{f"render_{name}": bool for name in _RENDERED.split()},
    **{f"automap_{name}": bool for name in _AUTOMAP.split()},
    **dict.fromkeys(("episode_start_time", "doom_skill"), int),
}
_LISTS = ("available_buttons", "available_game_variables", "game_args", "button_max_value")
_KINDS: dict[str, type] = {
    **PLAIN_KEYS,
    **{f"{name}_buffer_enabled": bool for name in BUFFERS},
    **dict.fromkeys(("episode_timeout", "audio_buffer_size"), int),
    **dict.fromkeys(("doom_scenario_path", "doom_game_path", "doom_map"), str),
    **dict.fromkeys(("automap_mode", "audio_sampling_rate"), str),
    **dict.fromkeys(_LISTS, list),
}
# The trainer decides these.
_IGNORED = (
    *("screen_resolution", "screen_format", "window_visible", "sound_enabled", "console_enabled"),
    *("mode", "seed", "ticrate", "objects_info_enabled", "sectors_info_enabled"),
    "notifications_buffer_size",
)
_REFUSED = {
    "vizdoom_path": "chooses a program to run",
    "doom_config_path": "names a file that the engine would obey and overwrite",
}
_KEYS = {key.replace("_", ""): key for key in (*_KINDS, *_IGNORED, *_REFUSED)}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_WANTED = {bool: "true or false", int: "a whole number from 0 up", float: "a number"}

# Other arguments are console commands, or open files or sockets.
_GAME_ARGUMENT = re.compile(
    r"(-(nomonsters|fast|respawn|deathmatch)"
    r"|\+((sv|compat|r|am|cl|viz_am)_\w+|dmflags2?|freelook|gamma|timelimit|fraglimit|snd_efx"
    r"|name|colorset|viz_respawn_delay|viz_nocheat) (-?\d+(\.\d+)?|\w+))( |$)",
    re.ASCII | re.IGNORECASE,
)


def read_cfg(path: Path) -> dict[str, Any]:
    """Returns the values under their keys in snake case. Of two for one key, the later counts."""
    values: dict[str, Any] = {key: [] for key in _LISTS}
    lines = iter(_numbered_lines(path))
    for number, line in lines:
        try:
            key, appends, text = _split(line)
            if key.startswith("available_"):
                while "}" not in text and (following := next(lines, None)):
                    text += f" {following[1]}"
            if key in _LISTS:
                keeps = appends or key == "button_max_value"
                values[key] = (values[key] if keeps else []) + _read_list(key, text)
            elif key not in _IGNORED:
                values[key] = _read_value(key, text)
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    return values


def _numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Returns the lines that are more than a comment."""
    if not path.is_file():
        raise UserError(f"There is no Doom scenario at {path}. Check the path.")
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in text or len(text) > MAX_FILE_BYTES:
        raise UserError(f"{path} is not UTF-8 text of at most 1 MiB. Save it as UTF-8.")
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def _split(line: str) -> tuple[str, bool, str]:
    """Returns the key, whether the line adds to a list, and the text of the value."""
    if not (match := re.fullmatch(r"(\w+)\s*(\+?)=\s*(.*)", line)):
        raise UserError(f"{line[:60]!r} is not KEY = VALUE. Begin a comment with #.")
    written, plus, text = match.groups()
    if (key := _KEYS.get(written.lower().replace("_", ""))) is None:
        advice = suggestion(written, _KINDS) or " Remove it."
        raise UserError(f"{written} is not a key of a scenario.{advice}")
    if key in _REFUSED:
        raise UserError(f"{written} {_REFUSED[key]}, which a scenario must not do. Remove it.")
    if plus and key not in _LISTS:
        raise UserError(f"{written} is not a list. Write = in place of +=.")
    return key, bool(plus), text


def _read_value(key: str, text: str) -> Any:
    kind, text = _KINDS[key], text.strip("\"'")
    if not text:
        raise UserError(f"{key} has no value. Give it one, or remove the line.")
    try:
        value = _TRUTH[text.lower()] if kind is bool else kind(text)
        if (kind is int and not 0 <= value < 2**31) or (kind is float and not math.isfinite(value)):
            raise ValueError(text)
    except (KeyError, ValueError):
        raise UserError(f"{key} must be {_WANTED[kind]}, not {text!r}.") from None
    return value


def _read_list(key: str, text: str) -> list[Any]:
    if key == "game_args":
        return _read_game_args(" ".join(text.strip("\"'").split()))
    if key == "button_max_value":
        if not (match := re.fullmatch(r"(\w+)\s+(\d+(?:\.\d+)?)", text)):
            raise UserError(f"{key} takes a button and a number, as in TURN_LEFT_RIGHT_DELTA 10.")
        return [(match[1].upper(), float(match[2]))]
    if not (match := re.fullmatch(r"\s*\{([\w\s,]*)\}", text)):
        raise UserError(f"{key} takes names between {{ and }}. Check both braces.")
    return match[1].upper().replace(",", " ").split()


def _read_game_args(text: str) -> list[str]:
    arguments = []
    while text:
        if not (match := _GAME_ARGUMENT.match(text)):
            raise UserError(
                f"game_args has {' '.join(text.split()[:2])!r}. A scenario may only set the game's "
                "rules and looks, as in +sv_noautoaim 1, and not use files, commands or the "
                "network. Remove it."
            )
        arguments.append(match[1])
        text = text[match.end() :]
    return arguments
