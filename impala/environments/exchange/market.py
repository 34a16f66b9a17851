"""Candles on one timeline, the synthetic market, and the ways to rank assets."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

FEATURES = ("close", "high", "low", "open")

_SYNTHETIC_CANDLES = 200_000
_VOLATILITY = 0.005

# From [assets, candles] of closes and of volumes to a score for each asset.
RANKINGS: Mapping[str, Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]] = {
    "s2vol": lambda closes, volumes, _: closes.var(1) * volumes.sum(1),
    "s2": lambda closes, *_: closes.var(1),
    "most_traded": lambda _, volumes, __: volumes.sum(1),
    "random": lambda closes, _, random: random.random(len(closes)),
}


class Market(NamedTuple):
    """The price history of several assets, on one timeline."""

    assets: Sequence[str]
    log_prices: np.ndarray  # [FEATURES, assets, candles]
    volumes: np.ndarray  # [assets, candles]

    def best_assets(
        self, count: int, method: str, period: slice, random: np.random.Generator
    ) -> np.ndarray:
        """Returns the sorted indices of the `count` assets that `method` ranks highest."""
        if count == len(self.assets):
            return np.arange(count)
        closes = np.exp(self.log_prices[0, :, period])
        scores = RANKINGS[method](closes, self.volumes[:, period], random)
        return np.sort(np.argsort(-scores, kind="stable")[:count])


@functools.lru_cache(maxsize=1)  # A worker's environments share it.
def synthetic_market(assets: int, phi: float, seed: int) -> Market:
    """Independent assets whose log returns follow r[t] = phi r[t - 1] + noise."""
    noise = np.random.default_rng(seed).normal(0, _VOLATILITY, (assets, _SYNTHETIC_CANDLES))
    returns = np.array(
        [
            np.fromiter(itertools.accumulate(row.data, lambda last, new: phi * last + new), float)
            for row in noise
        ]
    )
    closes = returns.cumsum(1)
    opens = closes - returns
    prices = np.stack([closes, np.maximum(opens, closes), np.minimum(opens, closes), opens])
    names = [f"ASSET{number + 1}" for number in range(assets)]
    return Market(names, prices, np.broadcast_to(1.0, closes.shape))
