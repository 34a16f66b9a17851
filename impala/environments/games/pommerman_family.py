"""Pommerman's levels. This stands outside its package, whose import needs an extra."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from impala.environments.base import EnvMaker, Family
from impala.environments.level_checks import (
    refuse_action_repeats,
    refuse_env_kwargs,
    require_extra,
    require_known,
)
from impala.errors import UserError

_PREFIX = "pommerman_"
_LEVELS = [_PREFIX + variant for variant in ("ffa", "team", "radio", "one_vs_one")]


class PommermanSettings(NamedTuple):
    num_action_repeats: int
    env_kwargs: Mapping[str, Any]
    env_wrappers: tuple[str, ...]


def _check(levels: Sequence[str], settings: PommermanSettings) -> None:
    for level in levels:
        require_known(level, _LEVELS, "level", f"Pick one of {', '.join(_LEVELS)}.")
        refuse_env_kwargs(level, settings.env_kwargs)
        refuse_action_repeats(level, settings.num_action_repeats)
    if settings.env_wrappers:
        raise UserError(
            "Pommerman's levels take no env_wrappers. To wrap its PettingZoo environment, use "
            "--level_name=pettingzoo:impala.environments.pommerman."
        )
    require_extra("pommerman", "numba", "pettingzoo")


def _maker(level: str, settings: PommermanSettings, is_test: bool) -> EnvMaker:
    from impala.environments.pommerman.level import PommermanGame

    return EnvMaker(PommermanGame, {"variant": level.removeprefix(_PREFIX)})


FAMILY = Family(
    "pommerman",
    lambda level: level.startswith("pommerman"),
    _LEVELS.copy,
    _check,
    _maker,
    PommermanSettings,
    exclusive_settings=["reward_shaping"],
    is_game=True,
)
