"""A portfolio that trades on replayed candles. It opens no connection and places no order."""

from collections.abc import Sequence

from impala.config.schema import Config
from impala.environments.base import EnvMaker, Family
from impala.environments.exchange.level import PyProcessExchEnv
from impala.environments.exchange.settings import EnvConfig, read_config
from impala.environments.level_checks import refuse_action_repeats, require_known_keys

__all__ = ["EnvConfig"]

_LEVEL = "exchange"


def _check(levels: Sequence[str], config: Config) -> None:
    refuse_action_repeats(_LEVEL, config)
    keys = [key for key in EnvConfig._fields if key not in ("candles", "is_test")]
    require_known_keys(config.env_kwargs, keys, "The exchange's env_kwargs")


def _maker(level: str, config: Config, is_test: bool) -> EnvMaker:
    settings = {**config.env_kwargs, "candles": config.candles, "is_test": is_test}
    return EnvMaker(PyProcessExchEnv, {"config": read_config(settings)})


FAMILY = Family(_LEVEL, lambda level: level == _LEVEL, lambda: [_LEVEL], _check, _maker)
