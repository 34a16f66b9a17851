"""The means over a training run's last episodes."""

import collections
import statistics
from collections.abc import Sequence

from impala.specs.trajectory import Episode

RECENT_EPISODES = 100


class RecentReturns:
    def __init__(self, levels: Sequence[str]) -> None:
        self.count = 0  # Of all the episodes of this start.
        self._all: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._lengths = self._all.copy()
        self._by_level = {level: self._all.copy() for level in levels}
        self._statistics: dict[str, collections.deque[float]] = collections.defaultdict(
            lambda: collections.deque(maxlen=RECENT_EPISODES)
        )

    def add(self, level: str, episode: Episode) -> None:
        self.count += 1
        self._all.append(episode.episode_return)
        self._lengths.append(episode.length)
        self._by_level[level].append(episode.episode_return)
        for name, value in episode.statistics().items():
            self._statistics[name].append(value)

    def statistics(self) -> dict[str, float]:
        return {name: statistics.fmean(last) for name, last in self._statistics.items()}

    def mean(self) -> float | None:
        return statistics.fmean(self._all) if self._all else None

    def level_means(self) -> dict[str, float]:
        return {level: statistics.fmean(last) for level, last in self._by_level.items() if last}

    def mean_length(self) -> float:
        return statistics.fmean(self._lengths)

    def score(self) -> float | None:
        """Returns the mean over levels, once a few lucky episodes can no longer decide it."""
        means = self.level_means()
        is_sound = len(self._all) == RECENT_EPISODES and len(means) == len(self._by_level)
        return statistics.fmean(means.values()) if is_sound else None
