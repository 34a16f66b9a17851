"""Human-normalised scores, of single levels and over a suite."""

import statistics
from collections.abc import Mapping, Sequence

from impala.config import Config
from impala.environments import atari_scores, dmlab
from impala.environments.families import SUITES, expand

NOT_COMPARABLE = "not comparable with published scores (no --dataset_path, or --benchmark_mode)"

Returns = Mapping[str, Sequence[float]]


def scored_suite(config: Config) -> str | None:
    """Names the suite with published baselines that these levels make up, if they do."""
    levels = set(expand(config.level_name)[0])
    return next((name for name in ("dmlab30", "atari57") if levels == set(SUITES[name])), None)


def level_scores(returns: Returns) -> dict[str, float]:
    """Returns the scores of those levels that have baselines; 0 is random and 100 human."""
    return atari_scores.game_scores(returns) | dmlab.level_scores(returns)


def suite_scores(suite: str, returns: Returns, config: Config) -> dict[str, float]:
    if suite == "dmlab30":
        no_cap, cap_100 = dmlab.suite_scores(returns)
        comparable = dmlab.scores_are_comparable(config)
        return {"no_cap": no_cap, "cap_100": cap_100, "comparable": comparable}
    scores = atari_scores.game_scores(returns).values()
    return {
        "no_cap": statistics.fmean(scores),
        "cap_100": statistics.fmean(min(score, 100) for score in scores),
        "median": statistics.median(scores),
    }


def describe_scores(suite: str, scores: Mapping[str, float]) -> str:
    text = f"{suite}: {scores['no_cap']:.1f} uncapped, {scores['cap_100']:.1f} capped at 100"
    if "median" in scores:
        text += f", median {scores['median']:.1f}"
    return text if scores.get("comparable", True) else f"{text}; {NOT_COMPARABLE}"
