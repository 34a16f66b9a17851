"""Human-normalised scores on DMLab-30 (Espeholt et al., 2018)."""

import statistics
from collections.abc import Mapping, Sequence

from impala.environments.baselines import human_normalized
from impala.environments.dmlab.dataset import needs_images
from impala.environments.dmlab.levels import DMLAB30, training_level

_BASELINES = "dmlab/baselines.csv"


def suite_scores(
    returns: Mapping[str, Sequence[float]], with_images: bool = True
) -> tuple[float, float]:
    """Returns the mean over levels of 100 (return - random) / (human - random).

    Args:
        returns: Episode returns of all 30 levels, by training or test name. Others are ignored.
        with_images: If not, the two levels that need them count as 0, like random play. Leaving
            them out of the mean would raise it for an agent that finds them hard.

    Returns:
        (uncapped, capped). The second limits each level to 100 first. Neither has a floor.
    """
    pooled: dict[str, list[float]] = {level: [] for level in DMLAB30}
    for name, episodes in returns.items():
        if (level := training_level(name)) in pooled:
            pooled[level].extend(episodes)
    if missing := [level for level, episodes in pooled.items() if not episodes]:
        raise ValueError(f"A DMLab-30 score needs returns for {', '.join(missing)}.")
    scored = level_scores(pooled, with_images)
    scores = [scored.get(level, 0.0) for level in DMLAB30]
    return statistics.fmean(scores), statistics.fmean(min(score, 100) for score in scores)


def level_scores(
    returns: Mapping[str, Sequence[float]], with_images: bool = True
) -> dict[str, float]:
    """Returns the uncapped score of each level that is one of the 30.

    A level that lacks its images has none: on plain colours it is not the task of the baselines.
    """
    names = {
        training_level(name): name for name in returns if with_images or not needs_images(name)
    }
    scores = human_normalized(_BASELINES, {level: returns[name] for level, name in names.items()})
    return {names[level]: score for level, score in scores.items()}
