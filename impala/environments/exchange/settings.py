"""The exchange's settings."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from impala.environments.exchange.market import FEATURES, RANKINGS
from impala.environments.level_checks import require_known_keys
from impala.errors import UserError


class EnvConfig(NamedTuple):
    quote_asset: str = "BTC"  # What a video calls cash.
    commission: float = 0.00075
    feature_num: int = 3
    asset_num: int | None = None  # None is 3 synthetic assets, or up to 15 of a file's.
    window_size: int = 10
    selection_period: int = 90
    selection_method: str = "s2vol"
    init_balance: float = 1.0
    env_type: str = "sandbox"
    step_rate: float = 3  # A replay never waits, so this has no effect.
    candles: str = ""  # A CSV file; empty is the synthetic market.
    phi: float = 0.5  # The share of a synthetic return that carries over into the next.
    market_seed: int = 0
    is_test: bool = False


def _count(low: int, high: int) -> tuple[Callable[[Any], bool], str]:
    rule = f"a whole number from {low} to {high}"
    return lambda value: isinstance(value, Integral) and low <= int(value) <= high, rule


def _number(allows: Callable[[float], bool], rule: str) -> tuple[Callable[[Any], bool], str]:
    return lambda value: isinstance(value, Real) and allows(float(value)), rule


_RULES = {
    "commission": _number(lambda value: 0 <= value < 1, "at least 0 and below 1"),
    "feature_num": _count(1, len(FEATURES)),
    "asset_num": _count(1, 100),
    "window_size": _count(1, 10_000),
    "selection_period": _count(1, 10_000),
    "selection_method": (tuple(RANKINGS).__contains__, f"one of {', '.join(RANKINGS)}"),
    "init_balance": _number(lambda value: value > 0, "above 0"),
    "env_type": (lambda value: value == "sandbox", "sandbox, as it only replays candles offline"),
    "phi": _number(lambda value: abs(value) < 1, "between -1 and 1"),
    "market_seed": _count(0, 2**31 - 1),
}


def read_config(given: EnvConfig | Mapping[str, Any] | None) -> EnvConfig:
    if not isinstance(given, EnvConfig):
        require_known_keys(given or {}, EnvConfig._fields, "The exchange's config")
        given = EnvConfig(**given or {})
    changed = {k: v for k, v in given._asdict().items() if v != EnvConfig._field_defaults[k]}
    for name, (allows, rule) in _RULES.items():
        if name in changed and not allows(changed[name]):
            raise UserError(f"The exchange's {name} must be {rule}, not {changed[name]!r}.")
    for name in changed.keys() & {"phi", "market_seed"} if given.candles else ():
        raise UserError(f"{name} shapes the synthetic market, not a file's candles. Leave it out.")
    return given
