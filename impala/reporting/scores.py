"""Sums up episodes: training's recent ones, and a test's for test.json, a table and one score."""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from impala.environments import suites
from impala.environments.families import Levels
from impala.environments.suites import Returns, ScoreSettings
from impala.specs.trajectory import Episode
from impala.storage.checkpoints import Score

RECENT_EPISODES = 100

Results = dict[str, dict[str, Any]]  # By level: its entry in test.json.


class RecentReturns:
    """The returns of the last training episodes, in all and by level."""

    def __init__(self, levels: Sequence[str]) -> None:
        self.count = 0  # Of all the episodes that it has had.
        self._all: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._lengths = self._all.copy()
        self.by_level = {level: self._all.copy() for level in levels}
        self._statistics: dict[str, collections.deque[float]] = collections.defaultdict(
            lambda: collections.deque(maxlen=RECENT_EPISODES)
        )

    def add(self, level: str, episode: Episode) -> None:
        self.count += 1
        self._all.append(episode.episode_return)
        self._lengths.append(episode.length)
        self.by_level[level].append(episode.episode_return)
        for name, value in episode.statistics().items():
            self._statistics[name].append(value)

    def state(self) -> list[Any]:
        return [self.count, *map(list, self._queues())]

    def restore(self, state: Sequence[Any]) -> None:
        self.count = state[0]
        for queue, values in zip(self._queues(), state[1:], strict=True):
            queue.extend(values)

    def _queues(self) -> list[collections.deque[float]]:
        return [self._all, self._lengths, *self.by_level.values()]

    def statistics(self) -> dict[str, float]:
        return {name: statistics.fmean(last) for name, last in self._statistics.items()}

    def mean(self) -> float | None:
        return statistics.fmean(self._all) if self._all else None

    def level_means(self) -> dict[str, float]:
        return {level: statistics.fmean(last) for level, last in self.by_level.items() if last}

    def mean_length(self) -> float:
        return statistics.fmean(self._lengths)

    def score(self) -> float | None:
        """Returns the mean over levels, once a few lucky episodes can no longer decide it."""
        means = self.level_means()
        is_sound = len(self._all) == RECENT_EPISODES and len(means) == len(self.by_level)
        return statistics.fmean(means.values()) if is_sound else None


class PlayedEpisodes(NamedTuple):
    finished: Sequence[Episode]
    lost: collections.Counter[tuple]  # Those that a fault cut off, by `Episode.group`.

    def with_lost_as_worst(self) -> "PlayedEpisodes":
        """A lost episode may have been going badly, so leaving it out could flatter the agent."""
        episodes = list(self.finished)
        for group, count in self.lost.items():
            alike = [one for one in self.finished if one.group == group]
            episodes += sorted(alike, key=lambda one: one.episode_return)[:1] * count
        return self._replace(finished=episodes)


class Evaluation(NamedTuple):
    score: Score
    mean_return: float  # Over levels.
    standard_error: float
    lost: int
    level_means: dict[str, float]
    scalars: dict[str, float]  # For the summaries.
    text: str


def by_level(levels: Levels, played: PlayedEpisodes) -> Results:
    """Returns each level's returns, their mean and standard error, and its lost episodes."""
    results, family = {}, levels.family
    for level, name in enumerate(levels.names):
        own = [episode for episode in played.finished if episode.level == level]
        results[name] = result = describe_returns([episode.episode_return for episode in own])
        result["lost"] = sum(n for group, n in played.lost.items() if group[0] == level)
        infos = [episode.info for episode in own]
        has_keys = all(key in info for info in infos for key in family.test_info_keys)
        if family.standard_error and has_keys:
            result["standard_error"] = family.standard_error(result["returns"], infos)
    return results


def describe_returns(returns: list[float]) -> dict[str, Any]:
    error = statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None
    return {"returns": returns, "mean": statistics.fmean(returns), "standard_error": error}


def sum_up(levels: Results, settings: ScoreSettings) -> Evaluation:
    means = {name: level["mean"] for name, level in levels.items()}
    returns = {name: level["returns"] for name, level in levels.items()}
    mean, lost = statistics.fmean(means.values()), sum(level["lost"] for level in levels.values())
    error = math.hypot(*(level["standard_error"] or 0 for level in levels.values())) / len(levels)
    scalars = {"mean_return": mean, "lost_episodes": lost}
    scalars |= {f"{level}/mean_return": mean for level, mean in means.items()}
    if suite := suites.scored_suite(settings):
        suite_scores = suites.suite_scores(suite, returns, settings)
        scalars |= {f"{suite}/{name}": score for name, score in suite_scores.items()}
    text = ", ".join(f"{name} {mean:.2f}" for name, mean in means.items())
    return Evaluation(_score(returns, suite, settings), mean, error, lost, means, scalars, text)


def table(rows: Sequence[tuple[str, Mapping[str, Any]]], counts: Sequence[str] = ()) -> str:
    """Takes labelled results, and the keys of further columns, which show if any row has them."""
    width = max(len("level"), *(len(label) for label, _ in rows))
    counts = [key for key in counts if any(key in entry for _, entry in rows)]
    counts += ["lost"] if any(entry.get("lost") for _, entry in rows) else []
    lines = [f"{'level':<{width}}  episodes  mean return  standard error"]
    lines[0] += "".join(f"  {key:>6}" for key in counts)
    for label, entry in rows:
        error = "-" if entry["standard_error"] is None else f"{entry['standard_error']:.2f}"
        line = f"{label:<{width}}  {len(entry['returns']):>8}  {entry['mean']:>11.2f}  {error:>14}"
        lines.append(line + "".join(f"  {entry.get(key, ''):>6}" for key in counts))
    return "\n".join(map(str.rstrip, lines))


def _score(returns: Returns, suite: str | None, settings: ScoreSettings) -> Score:
    """Returns a score in which no level counts for more because its rewards are larger."""
    measured_on = settings.level_name + ", greedy" * settings.greedy
    if settings.max_episode_steps:
        measured_on += f", at most {settings.max_episode_steps} steps"
    mean = statistics.fmean(map(statistics.fmean, returns.values()))
    if len(returns) == 1:
        return Score(mean, measured_on)
    normalized = suites.level_scores(returns, settings)
    if not (suite or normalized.keys() == returns.keys()):
        levels = [(statistics.fmean(own), statistics.pstdev(own)) for own in returns.values()]
        return Score(mean, f"{measured_on}, level by level", levels)
    return Score(suites.headline_score(suite, normalized), f"{measured_on}, human-normalised")
