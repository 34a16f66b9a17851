"""Human-normalised scores over a suite of levels."""

from collections.abc import Mapping, Sequence

from impala.config import Config
from impala.environments import dmlab
from impala.environments.families import expand

NOT_COMPARABLE = "not comparable with published scores (no --dataset_path, or --benchmark_mode)"


def is_dmlab30(config: Config) -> bool:
    return set(expand(config.level_name)[0]) == set(dmlab.DMLAB30)


def dmlab30_scores(returns: Mapping[str, Sequence[float]], config: Config) -> dict[str, float]:
    no_cap, cap_100 = dmlab.suite_scores(returns)
    return {"no_cap": no_cap, "cap_100": cap_100, "comparable": dmlab.scores_are_comparable(config)}


def describe_scores(scores: Mapping[str, float]) -> str:
    text = f"dmlab30: {scores['no_cap']:.1f} uncapped, {scores['cap_100']:.1f} capped at 100"
    return text if scores["comparable"] else f"{text}; {NOT_COMPARABLE}"
