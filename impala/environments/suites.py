"""Human-normalised scores of single levels, and of the suites DMLab-30 and Atari-57."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from impala.environments import atari
from impala.environments.dmlab import scores as dmlab_scores
from impala.environments.dmlab.dataset import has_images
from impala.environments.families import SUITES, expand

# It has its own name, so that no curve or file shows it as the published measure.
DMLAB30_WITHOUT_IMAGES = "dmlab30_without_images"

Returns = Mapping[str, Sequence[float]]


class ScoreSettings(NamedTuple):
    """The settings that decide which scores apply, and what they can be compared with."""

    level_name: str
    dataset_path: str
    benchmark_mode: bool
    greedy: bool
    max_episode_steps: int | None


def scored_suite(settings: ScoreSettings) -> str | None:
    """Names the suite with published baselines that these levels make up, if it gets a score."""
    levels = set(expand(settings.level_name)[0])
    if levels == set(SUITES["dmlab30"]) and not settings.benchmark_mode:
        return "dmlab30" if has_images(settings.dataset_path) else DMLAB30_WITHOUT_IMAGES
    return "atari57" if levels == set(SUITES["atari57"]) else None


def level_scores(returns: Returns, settings: ScoreSettings) -> dict[str, float]:
    """Returns the scores of those levels that have baselines; 0 is random and 100 human."""
    scores = atari.game_scores(returns)
    if settings.benchmark_mode:  # DeepMind Lab has then ignored the agent's actions.
        return scores
    return scores | dmlab_scores.level_scores(returns, has_images(settings.dataset_path))


def suite_scores(suite: str, returns: Returns, settings: ScoreSettings) -> dict[str, float]:
    """Returns a suite's mean score, uncapped and capped at 100, and for Atari its median."""
    if suite in ("dmlab30", DMLAB30_WITHOUT_IMAGES):
        no_cap, cap_100 = dmlab_scores.suite_scores(returns, has_images(settings.dataset_path))
        return {"no_cap": no_cap, "cap_100": cap_100}
    scores = atari.game_scores(returns).values()
    return {
        "no_cap": statistics.fmean(scores),
        "cap_100": statistics.fmean(min(score, 100) for score in scores),
        "median": statistics.median(scores),
    }


def headline_score(suite: str | None, scores: Mapping[str, float]) -> float:
    """Returns the figure that papers report for a suite; without a suite, the mean of `scores`."""
    if suite == "atari57":
        return statistics.median(scores.values())
    return statistics.fmean(min(score, 100) if suite else score for score in scores.values())


def describe_scores(suite: str, scores: Mapping[str, float]) -> str:
    text = f"{suite}: {scores['no_cap']:.1f} uncapped, {scores['cap_100']:.1f} capped at 100"
    if "median" in scores:
        text += f", median {scores['median']:.1f}"
    if suite == DMLAB30_WITHOUT_IMAGES:
        text += "; two Psychlab levels count as 0, so it is not comparable with published scores"
    return text


class RunningScores:
    """A suite's score during training, renewed whenever every level has finished an episode."""

    def __init__(self, settings: ScoreSettings, num_levels: int) -> None:
        self._suite = scored_suite(settings)
        self._settings, self._num_levels = settings, num_levels
        self._returns: dict[str, list[float]] = {}
        self._scores: dict[str, float] = {}

    def add(self, level: str, episode_return: float) -> dict[str, float]:
        """Returns the new points of its curves, if this episode completes a round."""
        if not self._suite:
            return {}
        self._returns.setdefault(level, []).append(episode_return)
        if len(self._returns) < self._num_levels:
            return {}
        self._scores, self._returns = suite_scores(self._suite, self._returns, self._settings), {}
        return self.scalars()

    def scalars(self) -> dict[str, float]:
        return {f"{self._suite}/training_{name}": score for name, score in self._scores.items()}

    def describe(self) -> str | None:
        return describe_scores(self._suite, self._scores) if self._suite and self._scores else None
