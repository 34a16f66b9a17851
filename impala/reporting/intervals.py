"""The interquartile mean, and stratified bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95

_RESAMPLES = 2000


def interquartile_mean(scores: np.ndarray, axis: int) -> np.ndarray:
    """Leaves out the lowest and the highest quarter, rounded down, as SciPy's `trim_mean` does."""
    count = scores.shape[axis]
    return np.sort(scores, axis).take(range(count // 4, count - count // 4), axis).mean(axis)


STATISTICS: dict[str, Callable[..., np.ndarray]] = {
    "iqm": interquartile_mean,
    "mean": np.mean,
    "median": np.median,
}


class Estimate(NamedTuple):
    """[points] each. The bounds are NaN if there was nothing to resample."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(levels: Sequence[np.ndarray], statistic: str) -> Estimate:
    """Returns the statistic of all the runs of all the levels, with its percentile interval.

    Args:
        levels: [runs, points] for each level. Its runs are resampled apart from the others'.
    """
    reduce, scores = STATISTICS[statistic], np.concatenate(levels)
    value = reduce(scores, axis=0)
    if len(scores) == len(levels):
        return Estimate(value, value * np.nan, value * np.nan)
    random = np.random.default_rng(0)  # The same runs give the same table.
    counts = np.array([len(runs) for runs in levels])
    picks = random.integers(counts.repeat(counts), size=(_RESAMPLES, len(scores)))
    picks += (counts.cumsum() - counts).repeat(counts)
    resampled = [reduce(column[picks], axis=1) for column in scores.T]
    return Estimate(value, *np.quantile(resampled, [0.5 - CONFIDENCE / 2, 0.5 + CONFIDENCE / 2], 1))
