"""The exchange's settings and its trading rules."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from impala.environments.base import Environment, Info
from impala.environments.exchange.market import (
    FEATURES,
    RANKINGS,
    WINDOW_KEYS,
    Market,
    synthetic_market,
)
from impala.environments.level_checks import require_extra, require_known_keys
from impala.errors import UserError
from impala.specs.trajectory import Nest

EPISODE_STEPS = 200
CASH = 0

_START, _END = WINDOW_KEYS
_TRAINING_SHARE = 0.8
_SYNTHETIC_ASSETS, _MOST_ASSETS = 3, 15
_WIDTH, _HEIGHT, _MARGIN = 480, 320, 32
_COLOURS = ((0, 114, 178), (213, 94, 0), (0, 158, 115), (204, 121, 167), (230, 159, 0))


class EnvConfig(NamedTuple):
    """The settings of one exchange environment."""

    quote_asset: str = "BTC"  # What a video calls cash.
    commission: float = 0.00075
    feature_num: int = 3
    asset_num: int | None = None  # None is 3 synthetic assets, or up to 15 of a file's.
    window_size: int = 10
    selection_period: int = 90
    selection_method: str = "s2vol"
    init_balance: float = 1.0
    env_type: str = "sandbox"
    step_rate: float = 3  # Stored candles need no waiting, so this has no effect.
    candles: str = ""  # A CSV file; empty is the synthetic market.
    phi: float = 0.5  # The share of a synthetic return that carries over into the next.
    market_seed: int = 0
    is_test: bool = False
    check_candles: bool = True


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


class PyProcessExchEnv(Environment):
    """Shows (prices, held weights). Action 0 holds cash, and action i puts everything in asset i.

    Prices are 100 ln(price / that asset's latest close), as [feature, asset, candle]. A reward is
    100 ln(value after / value before), so a return is the log growth in percent.
    """

    def __init__(self, config: EnvConfig | Mapping[str, Any] | None = None, seed: int = 0) -> None:
        self._config = config = read_config(config)
        self._market = market = _open_market(config)
        self._count = count = config.asset_num or min(len(market.assets), _MOST_ASSETS)
        if count > len(market.assets):
            raise UserError(
                f"asset_num is {count}, but {config.candles} has only "
                f"{', '.join(market.assets)}. Lower it, or leave it out."
            )
        self._starts = _starts_in(market, config)
        self._random = np.random.default_rng(seed)
        self._fee = 100 * math.log1p(-config.commission)
        self._weights = np.eye(count + 1, dtype=np.float32)[:, 1:]
        frame = spaces.Box(-np.inf, np.inf, (config.feature_num, count, config.window_size))
        self.observation_space = spaces.Tuple([frame, spaces.Box(0, 1, (count,))])
        self.action_space = spaces.Discrete(count + 1)

    def reset(self) -> tuple[Nest, Info]:
        config, market = self._config, self._market
        now = int(self._random.integers(self._starts.start, self._starts.stop))
        period = slice(now + 1 - config.selection_period, now + 1)
        self._chosen = market.best_assets(
            self._count, config.selection_method, period, self._random
        )
        candles = slice(now + 1 - config.window_size, now + 1 + EPISODE_STEPS)
        self._prices = 100 * market.log_prices[: config.feature_num, self._chosen, candles]
        self._closes = self._prices[0, :, config.window_size - 1 :]
        self._start, self._held, self._growth = now, [CASH], 0.0
        return self._observe(), {}

    def advance(self, action: int) -> tuple[Nest, float, bool, bool, Info]:
        if not CASH <= (action := int(action)) <= self._count:
            raise UserError(f"The exchange has no action {action}. Pass 0 to {self._count}.")
        step, before = len(self._held) - 1, self._held[-1]
        trades = (before != CASH) + (action != CASH) if action != before else 0
        reward = trades * self._fee
        if action != CASH:
            reward += self._closes.item(action - 1, step + 1) - self._closes.item(action - 1, step)
        self._held.append(action)
        self._growth += reward
        is_over = step + 1 == EPISODE_STEPS
        # At every step, since a time limit or a wrapper may end the episode at any.
        info: dict[str, float] = {_START: self._start, _END: self._start + step + 1}
        if is_over:
            info["portfolio_value"] = self._value()
        return self._observe(), reward, False, is_over, info

    def seed_episode(self, seed: int, gently: bool = False) -> bool:
        self._random = np.random.default_rng(seed)
        return True

    def picture(self) -> np.ndarray:
        """Draws the episode's prices so far, in bold where the asset was held."""
        import cv2  # Slow to import, and most workers draw nothing.

        names = [self._config.quote_asset, *(self._market.assets[i] for i in self._chosen)]
        title = f"value {self._value():.4g} {names[CASH]}, held in {names[self._held[-1]]}"
        closes, held = self._closes[:, : len(self._held)], self._held
        image = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
        changes = closes - closes[:, :1]
        rows = _HEIGHT / 2 - changes * (_HEIGHT / 2 - _MARGIN) / max(5.0, np.abs(changes).max())
        columns = np.arange(len(held)) * (_WIDTH - 1) / EPISODE_STEPS
        for asset, own in enumerate(rows):
            points, colour = np.stack([columns, own], 1).astype(int).tolist(), _COLOURS[asset % 5]
            for start, end, action in zip(points, points[1:], held[1:], strict=False):
                cv2.line(image, start, end, colour, 3 if action == asset + 1 else 1, cv2.LINE_AA)
        font, ink = cv2.FONT_HERSHEY_SIMPLEX, (20, 20, 20)
        cv2.putText(image, title, (6, 20), font, 0.5, ink, 1, cv2.LINE_AA)
        return image

    def close(self) -> None:
        """There is nothing to free."""

    def _value(self) -> float:
        return self._config.init_balance * math.exp(self._growth / 100)

    def _observe(self) -> Nest:
        step = len(self._held) - 1
        window = self._prices[..., step : step + self._config.window_size]
        frame = (window - self._closes[:, step, None]).astype(np.float32)
        return frame, self._weights[self._held[-1]]


def _open_market(config: EnvConfig) -> Market:
    if not config.candles:
        assets = config.asset_num or _SYNTHETIC_ASSETS
        return synthetic_market(assets, config.phi, config.market_seed)
    require_extra("exchange", "pandas", "charset_normalizer")
    from impala.environments.exchange.candles import read_candles

    return read_candles(Path(config.candles), config.check_candles)


def _starts_in(market: Market, config: EnvConfig) -> range:
    """Returns the candles at which an episode may start. No test reward is ever trained on."""
    length, history = market.volumes.shape[1], max(config.window_size, config.selection_period)
    split = int(_TRAINING_SHARE * length)
    training, testing = (
        range(history - 1, split - EPISODE_STEPS),
        range(split, length - EPISODE_STEPS),
    )
    if not (training and testing):
        needed = max(5 * EPISODE_STEPS + 1, math.ceil((history + EPISODE_STEPS) / _TRAINING_SHARE))
        raise UserError(
            f"{config.candles} has too few rows: {length:,} candles of {market.assets[0]}. An "
            f"episode in the first 80% and one in the last 20% need {needed:,}. Give a longer file."
        )
    return testing if config.is_test else training
