"""The running means of a training run's episode returns, and of its games' outcomes."""

import collections
import statistics
from collections.abc import Sequence

RECENT_EPISODES = 100


class RecentReturns:
    def __init__(self, levels: Sequence[str]) -> None:
        self.count = 0  # Of all the episodes of this start.
        self._all: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._lengths = self._all.copy()
        self._by_level = {level: self._all.copy() for level in levels}
        self._by_opponent: dict[str, collections.deque[str]] = collections.defaultdict(
            lambda: collections.deque(maxlen=RECENT_EPISODES)
        )

    def add(self, level: str, episode_return: float, length: int) -> None:
        self.count += 1
        self._all.append(episode_return)
        self._lengths.append(length)
        self._by_level[level].append(episode_return)

    def add_outcome(self, opponent: str, outcome: str) -> None:
        self._by_opponent[opponent].append(outcome)

    def outcome_rates(self) -> dict[str, float]:
        return {
            f"against/{opponent}/{outcome}_rate": last.count(outcome) / len(last)
            for opponent, last in self._by_opponent.items()
            for outcome in ("win", "loss")
        }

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
