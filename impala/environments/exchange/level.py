"""The trading rules."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from impala.environments.base import Environment, Info
from impala.environments.exchange.market import Market, synthetic_market
from impala.environments.exchange.overlap import WINDOW_KEYS
from impala.environments.exchange.settings import EnvConfig, read_config
from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.specs.trajectory import Nest

EPISODE_STEPS = 200
CASH = 0

_START, _END = WINDOW_KEYS
_TRAINING_SHARE = 0.8
_SYNTHETIC_ASSETS, _MOST_ASSETS = 3, 15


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

    def picture(self) -> np.ndarray:
        from impala.environments.exchange.picture import draw

        names = [self._config.quote_asset, *(self._market.assets[i] for i in self._chosen)]
        title = f"value {self._value():.4g} {names[CASH]}, held in {names[self._held[-1]]}"
        return draw(self._closes[:, : len(self._held)], self._held, EPISODE_STEPS, title)

    def close(self) -> None:
        """A replay holds nothing but arrays."""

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

    return read_candles(Path(config.candles))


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
