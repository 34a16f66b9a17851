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


class RunningScores:
    """Scores a training run's suite, if it has one, each time every level has had an episode."""

    def __init__(self, config: Config, num_levels: int) -> None:
        self._suite = scored_suite(config)
        self._config, self._num_levels = config, num_levels
        self._returns: dict[str, list[float]] = {}
        self._scores: dict[str, float] = {}

    def add(self, level: str, episode_return: float) -> dict[str, float]:
        """Returns the new points of its curves, if this episode completes a round."""
        if not self._suite:
            return {}
        self._returns.setdefault(level, []).append(episode_return)
        if len(self._returns) < self._num_levels:
            return {}
        self._scores, self._returns = suite_scores(self._suite, self._returns, self._config), {}
        return {tag: x for tag, x in self.scalars().items() if not tag.endswith("comparable")}

    def scalars(self) -> dict[str, float]:
        return {f"{self._suite}/training_{name}": score for name, score in self._scores.items()}

    def describe(self) -> str | None:
        return describe_scores(self._suite, self._scores) if self._suite and self._scores else None
