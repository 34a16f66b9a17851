"""Published returns of random and human players."""

import csv
import functools
import statistics
from collections.abc import Mapping, Sequence
from importlib import resources


@functools.cache
def read_baselines(file: str) -> dict[str, tuple[float, float]]:
    """Returns (random, human) by level, from a table in this package."""
    text = resources.files(__package__).joinpath(file).read_text(encoding="utf-8")
    rows = csv.DictReader(line for line in text.splitlines() if not line.startswith("#"))
    return {row["level"]: (float(row["random"]), float(row["human"])) for row in rows}


def human_normalized(file: str, returns: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Returns 100 (mean return - random) / (human - random), for those levels in the table."""
    return {
        level: 100 * (statistics.fmean(returns[level]) - random) / (human - random)
        for level, (random, human) in read_baselines(file).items()
        if returns.get(level)
    }
