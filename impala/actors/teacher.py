"""Picks the level to train on with Exp3 (Auer et al. 2002), as in Graves et al. 2017."""

import statistics
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from impala.actors.guide import Guide, GuideState, Line
from impala.config import Config
from impala.environments.plan import ANY_LEVEL
from impala.environments.pool import Episode

if TYPE_CHECKING:
    from impala.actors.actor import Actor

_TRAINING_RATE, _EVALUATION_RATE = 0.1, 0.2  # How far a return moves its level's baseline.


class Teacher:
    """A bandit over `tasks`, which explores with the probability `gamma`."""

    def __init__(self, tasks: Sequence[str], gamma: float = 0.2, seed: int | None = None) -> None:
        self.tasks = list(tasks)
        self.log_weights = np.zeros(len(self.tasks))
        self._gamma = gamma
        self._random = np.random.default_rng(seed)

    @property
    def task_probabilities(self) -> np.ndarray:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return (1 - self._gamma) * weights / weights.sum() + self._gamma / len(self.tasks)

    def get_task(self) -> str:
        return self.tasks[self._random.choice(len(self.tasks), p=self.task_probabilities)]

    def update(self, task: str, progress: float) -> None:
        """`progress` lies in [0, 1]."""
        index = self.tasks.index(task)
        chance = self.task_probabilities[index]
        self.log_weights[index] += self._gamma * progress / (len(self.tasks) * chance)


class Curriculum(Guide):
    """Keeps every row on the teacher's level for a period, then tells it how that went."""

    log_name = "teacher.jsonl"

    def __init__(
        self, levels: Sequence[str], config: Config, seed: int, stored: GuideState
    ) -> None:
        facts = stored.facts
        self._config = config
        self._teacher = Teacher(levels, config.gamma, seed)
        self._teacher.log_weights[:] = facts.get("log_weights", 0.0)
        self._baselines: dict[str, float] = dict(facts.get("baselines", dict.fromkeys(levels, 0.0)))
        # The lowest and the highest value of each signal so far, which scale it to [0, 1].
        self._ranges: dict[str, list[float]] = dict(facts.get("ranges", {}))
        self._level: str = facts.get("level", min(levels))
        self._period_start: int | None = facts.get("period_start")
        self._batches: list[list[float]] = list(facts.get("batches", []))  # Return, gradient.
        if config.progress_signal == "random":
            self._teacher.log_weights[:] = 0
        self.order = levels.index(self._level) if config.actors_same_task else ANY_LEVEL

    def observe(self, frames: int, episodes: Sequence[Episode], gradient: float) -> Line | None:
        if self.order == ANY_LEVEL:
            return None
        if returns := [one.episode_return for one in episodes if one.level == self.order]:
            self._batches.append([statistics.fmean(returns), gradient])
        if self._period_start is None:
            self._period_start = frames
        if frames - self._period_start < self._config.switch_tasks_every_k_frames:
            return None
        line = self._end_period()
        self._period_start, self._batches = frames, []
        self._level = self._teacher.get_task()
        self.order = self._teacher.tasks.index(self._level)
        return line

    def observe_evaluation(self, mean_returns: Mapping[str, float]) -> None:
        for level in mean_returns.keys() & self._baselines.keys():
            self._baselines[level] += _EVALUATION_RATE * (
                mean_returns[level] - self._baselines[level]
            )

    def direct(self, actor: "Actor") -> None:
        assert self.order is not None
        actor.give_order(self.order)

    def scalars(self) -> dict[str, float]:
        return {f"teacher/{level}": chance for level, chance in self._chances().items()}

    def state(self) -> GuideState:
        facts = {
            "log_weights": self._teacher.log_weights.tolist(),
            "baselines": self._baselines,
            "ranges": self._ranges,
            "level": self._level,
            "period_start": self._period_start,
            "batches": self._batches,
        }
        return GuideState(facts)

    def _end_period(self) -> Line:
        level, signal = self._level, self._config.progress_signal
        mean_return, gradient = np.mean(self._batches or [[0.0, 0.0]], 0).tolist()
        surprise = mean_return - self._baselines[level]
        self._baselines[level] += _TRAINING_RATE * surprise
        signals = {"reward": mean_return, "advantage": abs(surprise), "gradient_norm": gradient}
        value = signals.get(signal, 0.0)
        seen = [value, *self._ranges.get(signal, [0.0])]
        low, high = self._ranges[signal] = [min(seen), max(seen)]
        progress = (value - low) / (high - low) if high > low and self._batches else 0.0
        self._teacher.update(level, progress)
        line = {"level": level, "return": mean_return, "signal": value, "progress": progress}
        return line | {"probabilities": self._chances()}

    def _chances(self) -> dict[str, float]:
        chances = self._teacher.task_probabilities.round(5).tolist()
        return dict(zip(self._teacher.tasks, chances, strict=True))
