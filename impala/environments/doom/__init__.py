"""The Doom family: ViZDoom's single-player scenarios, and users' own."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from impala.environments.base import EnvMaker, Family
from impala.environments.doom.environment import PyProcessDoom
from impala.environments.doom.levels import LEVELS, SUITE, is_doom_level, with_absolute_files
from impala.environments.doom.scenario import load_scenario
from impala.environments.level_checks import refuse_env_kwargs

__all__ = ["FAMILY", "LEVELS", "SUITE", "PyProcessDoom", "with_absolute_files"]

_NEEDED_BUFFERS = {"doom_basic_audio": "audio", "doom_basic_notifications": "notifications"}
_ONLY_FOR_DOOM = ("game_variables", "doom_buffers", "doom_actions", "doom_buttons", "turn_angles")


class DoomSettings(NamedTuple):
    width: int
    height: int
    num_action_repeats: int
    all_buttons: bool
    game_variables: tuple[str, ...]
    doom_buffers: tuple[str, ...]
    doom_actions: str
    doom_buttons: tuple[str, ...]
    turn_angles: tuple[float, ...]
    env_kwargs: Mapping[str, Any]


def _check(levels: Sequence[str], settings: DoomSettings) -> None:
    for level in levels:
        load_scenario(level)
        refuse_env_kwargs(level, settings.env_kwargs)
        if (buffer := _NEEDED_BUFFERS.get(level)) and settings.doom_buffers == ("auto",):
            logging.getLogger("impala").warning(
                "%s needs its %s, but the agent gets only the screen. Train a new run with "
                "--doom_buffers=%s.",
                *(level, buffer, buffer),
            )


def _maker(level: str, settings: DoomSettings, is_test: bool) -> EnvMaker:
    names = ("width", "height", "all_buttons", *_ONLY_FOR_DOOM)
    config = {name: getattr(settings, name) for name in names}
    arguments = {
        "level": level,
        "config": config | {"scenario": load_scenario(level)},
        "num_action_repeats": settings.num_action_repeats,
    }
    return EnvMaker(PyProcessDoom, arguments)


FAMILY = Family(
    "doom",
    is_doom_level,
    lambda: LEVELS,
    _check,
    _maker,
    DoomSettings,
    exclusive_settings=_ONLY_FOR_DOOM,
    shares_a_core=True,
)
