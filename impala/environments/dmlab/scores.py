"""Human-normalised scores on DMLab-30 (Espeholt et al., 2018)."""

import csv
import functools
import statistics
from collections.abc import Mapping, Sequence
from importlib import resources

from impala.config import Config
from impala.environments.dmlab.dataset import has_images
from impala.environments.dmlab.levels import DMLAB30, training_level


def suite_scores(returns: Mapping[str, Sequence[float]]) -> tuple[float, float]:
    """Returns the mean over levels of 100 (return - random) / (human - random).

    Args:
        returns: Episode returns of all 30 levels, by training or test name. Others are ignored.

    Returns:
        (uncapped, capped). The second limits each level to 100 first. Neither has a floor.
    """
    pooled: dict[str, list[float]] = {level: [] for level in DMLAB30}
    for name, episodes in returns.items():
        if (level := training_level(name)) in pooled:
            pooled[level].extend(episodes)
    if missing := [level for level, episodes in pooled.items() if not episodes]:
        raise ValueError(f"A DMLab-30 score needs returns for {', '.join(missing)}.")
    scores = [
        100 * (statistics.fmean(pooled[level]) - random) / (human - random)
        for level, (random, human) in _baselines().items()
    ]
    return statistics.fmean(scores), statistics.fmean(min(score, 100) for score in scores)


def scores_are_comparable(config: Config) -> bool:
    """Returns whether the agent plays the published tasks: real images, and its own actions."""
    return has_images(config.dataset_path) and not config.benchmark_mode


@functools.cache
def _baselines() -> dict[str, tuple[float, float]]:
    text = resources.files(__package__).joinpath("baselines.csv").read_text(encoding="utf-8")
    rows = csv.DictReader(line for line in text.splitlines() if not line.startswith("#"))
    return {row["level"]: (float(row["random"]), float(row["human"])) for row in rows}
