"""A portfolio that trades on recorded candles. It opens no connection and places no order."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from impala.environments.base import EnvMaker, Family
from impala.environments.exchange.level import EnvConfig, PyProcessExchEnv, read_config
from impala.environments.exchange.market import WINDOW_KEYS, standard_error
from impala.environments.level_checks import refuse_action_repeats, require_known_keys

__all__ = ["EnvConfig"]

_LEVEL = "exchange"


class ExchangeSettings(NamedTuple):
    candles: str
    check_candles: bool
    num_action_repeats: int
    env_kwargs: Mapping[str, Any]


def _check(levels: Sequence[str], settings: ExchangeSettings) -> None:
    refuse_action_repeats(_LEVEL, settings.num_action_repeats)
    keys = [key for key in EnvConfig._fields if key not in (*settings._fields, "is_test")]
    require_known_keys(settings.env_kwargs, keys, "The exchange's env_kwargs")


def _maker(level: str, settings: ExchangeSettings, is_test: bool) -> EnvMaker:
    options = {**settings.env_kwargs, "candles": settings.candles, "is_test": is_test}
    options["check_candles"] = settings.check_candles
    return EnvMaker(PyProcessExchEnv, {"config": read_config(options)})


FAMILY = Family(
    _LEVEL,
    lambda level: level == _LEVEL,
    lambda: [_LEVEL],
    _check,
    _maker,
    ExchangeSettings,
    exclusive_settings=["candles"],
    test_info_keys=WINDOW_KEYS,
    standard_error=standard_error,
)
