"""A price history, the synthetic one, and the standard error of episodes that share a history."""

import functools
import itertools
import math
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

# In `info`: the candle at which the episode began, and the one that it has reached.
WINDOW_KEYS = ("start_candle", "end_candle")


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


def standard_error(returns: Sequence[float], infos: Sequence[Mapping[str, float]]) -> float | None:
    """Returns how much the mean return would vary over other histories of the same market.

    A return is taken as a sum over candles, which episodes share as far as they overlap, plus the
    episode's own noise, such as the agent's random choices. The variance over all episodes and that
    between neighbours in time give the sizes of the two. With no overlap, this is the usual error.

    Args:
        returns: One for each episode.
        infos: Each episode's last `info`, with `WINDOW_KEYS`.

    Returns:
        None if all episodes have the same window, which says nothing of any other.
    """
    windows = np.array([[info[key] for key in WINDOW_KEYS] for info in infos], int)
    if len(np.unique(windows, axis=0)) < 2:
        return None
    order = np.argsort(windows[:, 0], kind="stable")
    values, (starts, ends) = np.asarray(returns, float)[order], windows[order].T
    count, lengths = len(values), ends - starts
    size = ends.max() + 1
    depths = np.cumsum(np.bincount(starts, minlength=size) - np.bincount(ends, minlength=size))
    # Means, in candles: what two episodes share, counting each with itself; what one has that any
    # other lacks; and what one has that its neighbour lacks.
    shared = np.sum(np.square(depths / count))
    apart = (lengths.mean() - shared) * count / (count - 1)
    overlaps = np.maximum(0, np.minimum(ends[:-1], ends[1:]) - starts[1:])
    near = np.mean((lengths[:-1] + lengths[1:]) / 2 - overlaps)
    stretches = lengths.mean() / shared  # As many separate episodes would tell as much.

    variance = values.var(ddof=1)
    per_candle = variance / apart  # The most that it can be, with no noise.
    # With fewer stretches the two parts cannot be told apart, so all counts as the market's.
    if stretches >= 2 and apart > near:
        between_neighbours = np.mean(np.square(np.diff(values))) / 2
        per_candle = np.clip((variance - between_neighbours) / (apart - near), 0, per_candle)
    # A few stretches measure `per_candle` poorly. This is the variance of Student's t for them.
    freedom = max(stretches, 2) + 1
    from_overlap = per_candle * (shared - apart / count) * freedom / (freedom - 2)
    return math.sqrt(variance / count + from_overlap)
