"""Picks the level to train on with Exp3 (Auer et al. 2002), as in Graves et al. 2017."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from impala.actors.curriculum import Curriculum, CurriculumState, Line
from impala.specs.trajectory import Episode
from impala.workers.plan import ANY_LEVEL

if TYPE_CHECKING:
    from impala.actors.source import TrajectorySource

_TRAINING_RATE, _EVALUATION_RATE = 0.1, 0.2  # How far a return moves its level's baseline.
_RECENT_PERIODS, _FULL_PROGRESS_QUANTILE = 200, 0.8


class Teacher:
    """A bandit over `tasks`, which explores with the probability `gamma`."""

    def __init__(self, tasks: Sequence[str], gamma: float = 0.2, seed: int | None = None) -> None:
        self.tasks = list(tasks)
        self.log_weights = np.zeros(len(self.tasks))
        self._gamma = gamma
        self.random = np.random.default_rng(seed)

    @property
    def task_probabilities(self) -> np.ndarray:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return (1 - self._gamma) * weights / weights.sum() + self._gamma / len(self.tasks)

    def get_task(self) -> str:
        return self.tasks[self.random.choice(len(self.tasks), p=self.task_probabilities)]

    def update(self, task: str, progress: float) -> None:
        """`progress` lies in [0, 1]."""
        index = self.tasks.index(task)
        chance = self.task_probabilities[index]
        self.log_weights[index] += self._gamma * progress / (len(self.tasks) * chance)


class TeacherSettings(NamedTuple):
    progress_signal: str
    gamma: float
    switch_tasks_every_k_frames: int
    teacher_memory: int | None
    actors_same_task: bool


class LevelScheduler(Curriculum):
    """Keeps all environments on the teacher's level for a period, then tells it how that went."""

    log_name = "teacher.jsonl"

    def __init__(
        self, levels: Sequence[str], settings: TeacherSettings, seed: int, stored: CurriculumState
    ) -> None:
        facts = stored.facts
        self._settings = settings
        self._teacher = Teacher(levels, settings.gamma, seed)
        self._teacher.log_weights[:] = facts.get("log_weights", 0.0)
        if "random" in facts:
            self._teacher.random.bit_generator.state = facts["random"]
        self._baselines: dict[str, float] = dict(facts.get("baselines", dict.fromkeys(levels, 0.0)))
        self._recent: dict[str, list[float]] = dict(facts.get("recent", {}))  # By signal.
        self._level: str = facts.get("level", min(levels))
        self._period_start: int | None = facts.get("period_start")
        # Count, return and gradient, summed over each level's episodes since its last period.
        # Leaving out those that outlast their period would count quick successes alone.
        self._totals = np.array(facts.get("totals", np.zeros((len(levels), 3))))
        if settings.progress_signal == "random":
            self._teacher.log_weights[:] = 0
        self.level_id = levels.index(self._level) if settings.actors_same_task else ANY_LEVEL

    def observe(self, frames: int, episodes: Sequence[Episode], gradient: float) -> Line | None:
        if self.level_id == ANY_LEVEL:
            return None
        for episode in episodes:
            self._totals[episode.level] += 1, episode.episode_return, gradient
        if self._period_start is None:
            self._period_start = frames
        if frames - self._period_start < self._settings.switch_tasks_every_k_frames:
            return None
        line = self._end_period()
        self._period_start = frames
        self._level = self._teacher.get_task()
        self.level_id = self._teacher.tasks.index(self._level)
        return line

    def observe_evaluation(self, mean_returns: Mapping[str, float]) -> None:
        for level in mean_returns.keys() & self._baselines.keys():
            self._baselines[level] += _EVALUATION_RATE * (
                mean_returns[level] - self._baselines[level]
            )

    def apply(self, source: "TrajectorySource") -> None:
        assert self.level_id is not None
        source.set_level(self.level_id)

    def scalars(self) -> dict[str, float]:
        return {f"teacher/{level}": chance for level, chance in self._chances().items()}

    def state(self) -> CurriculumState:
        facts = {
            "log_weights": self._teacher.log_weights.tolist(),
            "random": self._teacher.random.bit_generator.state,
            "baselines": self._baselines,
            "recent": self._recent,
            "level": self._level,
            "period_start": self._period_start,
            "totals": self._totals.tolist(),
        }
        return CurriculumState(facts)

    def _end_period(self) -> Line:
        level, signal = self._level, self._settings.progress_signal
        count, *sums = self._totals[self.level_id].tolist()
        self._totals[self.level_id] = 0
        mean_return, gradient = (total / max(count, 1) for total in sums)
        surprise = mean_return - self._baselines[level] if count else 0.0
        self._baselines[level] += _TRAINING_RATE * surprise
        signals = {"reward": mean_return, "advantage": abs(surprise), "gradient_norm": gradient}
        value = signals.get(signal, 0.0)
        progress = self._scale(value, signal) if count else 0.0
        if memory := self._settings.teacher_memory:
            # Otherwise a level that is long since learned keeps the weight that it once earned.
            self._teacher.log_weights *= 1 - 1 / memory
        self._teacher.update(level, progress)
        line = {"level": level, "return": mean_return, "signal": value, "progress": progress}
        return line | {"probabilities": self._chances()}

    def _scale(self, value: float, signal: str) -> float:
        """A quantile, as in Graves et al.: beside a few large values, the rest would all be 0."""
        recent = self._recent[signal] = [*self._recent.get(signal, []), value][-_RECENT_PERIODS:]
        low, high = min(0.0, *recent), float(np.quantile(recent, _FULL_PROGRESS_QUANTILE))
        return min(1.0, (value - low) / (high - low)) if high > low else float(value > low)

    def _chances(self) -> dict[str, float]:
        chances = self._teacher.task_probabilities.round(5).tolist()
        return dict(zip(self._teacher.tasks, chances, strict=True))
