"""Turns episodes and updates into logs, summaries, advice and the progress bar."""

import collections
import dataclasses
import logging
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from impala.actors.curriculum import Curriculum
from impala.actors.source import ActorSeconds, TrajectorySource
from impala.environments import suites
from impala.environments.suites import ScoreSettings
from impala.learner.learner import Learner
from impala.reporting import console
from impala.reporting.learning import LearningMonitor, LearningSettings, TaskFacts
from impala.reporting.logs import Events, JsonLines, json_number
from impala.reporting.scores import RecentReturns
from impala.reporting.speed import (
    Clocks,
    Resources,
    SpeedSettings,
    read_clocks,
    speed_advice,
    split_time,
)
from impala.specs.trajectory import Episode
from impala.storage.checkpoints import Progress

logger = logging.getLogger("impala")

_BAR_SECONDS = 0.5


class _Interval:
    """What has happened since the last summary."""

    def __init__(self, learner: Learner, actor_seconds: ActorSeconds) -> None:
        self.start = read_clocks(actor_seconds, learner.update_seconds)
        self.paused: Clocks | None = None
        self.steps_before = learner.steps
        self.updates = 0
        self.infos: dict[str, list[float]] = collections.defaultdict(list)
        self.scores: dict[str, float] = {}


class ReportSettings(NamedTuple):
    logdir: str
    summary_seconds: float
    total_environment_frames: int
    max_seconds: float | None
    num_action_repeats: int
    scores: ScoreSettings
    speed: SpeedSettings
    learning: LearningSettings


@dataclasses.dataclass(eq=False)
class Reporter:
    """Logs each episode, and every so often a summary of the updates since the last."""

    levels: Sequence[str]
    source: TrajectorySource
    learner: Learner
    curriculum: Curriculum
    before: Progress  # Where the run stood when it was resumed.
    settings: ReportSettings
    resources: Resources
    task: TaskFacts
    on_summary: Callable[[dict[str, Any]], None]  # Gets each line of metrics.jsonl.

    def __post_init__(self) -> None:
        levels, learner, before, settings = self.levels, self.learner, self.before, self.settings
        self.returns = RecentReturns(levels)
        self._monitor = LearningMonitor(
            settings.learning, self.task, learner.steps, before.learning
        )
        self._has_advised = False
        self._level_steps = list(before.level_steps or [0] * len(levels))
        self._steps_before, self._frames = learner.steps, learner.frames
        folder, sizes = Path(settings.logdir), before.log_sizes
        self._episodes = JsonLines(folder / "episodes.jsonl", sizes)
        self._metrics = JsonLines(folder / "metrics.jsonl", sizes)
        # A start without a curriculum leaves an earlier one's log as it is.
        name = self.curriculum.log_name
        self._curriculum_log = JsonLines(folder / name, sizes) if name else None
        self._logs = list(filter(None, (self._episodes, self._metrics, self._curriculum_log)))
        self.events = Events(folder, sizes)
        self._suite = suites.RunningScores(settings.scores, len(levels))
        self._interval = _Interval(learner, ActorSeconds(0.0, 0.0, 0.0))
        self._updates = 0  # Since the last `poll`.
        self._summaries = 0
        self._started = self._bar_shown = time.monotonic()
        self._bar = console.progress_bar()

    def add_update(self, episodes: Sequence[Episode]) -> list[dict[str, Any]]:
        """Takes the episodes that came with an update's batch, and returns their lines."""
        self._updates += 1
        self._interval.updates += 1
        frames, seconds = self.learner.frames, self._seconds()
        lines = [line for one in episodes for line in self._log_episode(one, frames, seconds)]
        self._episodes.flush()
        self._frames = frames
        return lines

    def add_curriculum_line(self, line: Mapping[str, Any]) -> None:
        assert self._curriculum_log is not None
        self._curriculum_log.write(
            {"frames": self.learner.frames, "seconds": self._seconds(), **line}
        )
        self._curriculum_log.flush()

    def pause(self) -> None:
        """Stops the clock of the speed during an evaluation. The next `poll` writes a summary."""
        clocks = read_clocks(self.source.seconds(), self.learner.update_seconds)
        self._interval.paused = self._interval.paused or clocks

    def add_scalars(self, scalars: Mapping[str, float]) -> None:
        """Adds them to the next summary."""
        self._interval.scores |= scalars

    def poll(self) -> None:
        """Writes whatever is due."""
        now = time.monotonic()
        # A summary follows an update, so that its speed is exact. The first marks the start.
        is_due = (
            not self._summaries or now - self._interval.start.wall >= self.settings.summary_seconds
        )
        if self._updates and (is_due or self._interval.paused):
            self._summarize()
        self._updates = 0
        if not self._bar.disable and now - self._bar_shown >= _BAR_SECONDS:
            self._bar_shown = now
            self._show_progress()

    def finish(self) -> None:
        if self._interval.updates:
            self._summarize()

    def flush(self) -> None:
        for log in self._logs:
            log.sync()
        self.events.flush()

    def progress(self) -> Progress:
        """Returns how far the run has come, with the logs as far as they have been flushed."""
        sizes = {name: n for name, n in self.before.log_sizes.items() if name.endswith(".jsonl")}
        for log in self._logs:
            sizes |= log.sizes()
        return self.before._replace(
            frames=self.learner.frames,
            seconds=self._seconds(),
            restarts=self._restarts(),
            log_sizes=sizes | self.events.sizes(),
            learning_rate=self.learner.learning_rate(),
            level_steps=list(self._level_steps),
            learning=self._monitor.state(),
        )

    def close(self) -> None:
        for output in (self._bar, *self._logs, self.events):
            output.close()

    def _seconds(self) -> float:
        return round(self.before.seconds + time.monotonic() - self._started, 3)

    def _restarts(self) -> int:
        return self.before.restarts + self.source.restarts()

    def _log_episode(self, episode: Episode, frames: int, seconds: float) -> list[dict[str, Any]]:
        level, score = self.levels[episode.level], episode.episode_return
        more = self.curriculum.describe(episode)
        if episode.info:
            more["info"] = {key: json_number(value) for key, value in episode.info.items()}
        shared = {"frames": frames, "seconds": seconds, "level": level}
        lines: list[dict[str, Any]] = [shared | entry | more for entry in episode.log_entries()]
        for line in lines:
            self._episodes.write(line | {"return": json_number(line["return"])})
        self.returns.add(level, episode)
        self._monitor.add_episode(level, episode)
        self._level_steps[episode.level] += episode.length
        # An update's episodes are spread over its frames, so that TensorBoard shows each of them.
        self.events.point(f"{level}/episode_return", score, self._frames + 1)
        episode_frames = episode.length * self.settings.num_action_repeats
        self.events.point(f"{level}/episode_frames", episode_frames, self._frames + 1)
        for key, value in episode.info.items():
            self._interval.infos[key].append(value)
        for name, value in self._suite.add(level, score).items():
            self.events.point(name, value, self._frames + 1)
        return lines

    def _summarize(self) -> None:
        learner, interval = self.learner, self._interval
        self._interval = _Interval(learner, self.source.seconds())
        self._summaries += 1
        seconds = self._seconds()
        end = interval.paused or self._interval.start
        metrics = self._take_metrics()
        split = split_time(interval.start, end, self.resources.cores)
        advice = speed_advice(split, metrics["policy_lag"], self.settings.speed, self.resources)
        elapsed = end.wall - interval.start.wall
        scalars = {
            "steps_per_second": (learner.steps - interval.steps_before) / elapsed,
            "learning_rate": learner.last_rate,
            "restarts": self._restarts(),
            "busy_cores": split.busy_cores,
            **metrics,
            **{f"time_share/{stage}": share for stage, share in split.shares.items()},
            **{f"info/{key}": statistics.fmean(values) for key, values in interval.infos.items()},
            **self._return_scalars(),
            **self.returns.statistics(),
            **self.curriculum.scalars(),
            **self.source.scalars(),
            **interval.scores,
        }
        for name, value in scalars.items():
            self.events.scalar(name, value, learner.frames)
        line: dict[str, Any] = {"frames": learner.frames, "steps": learner.steps}
        line |= {"seconds": seconds, "time": round(time.time(), 3)}
        line |= {name: json_number(value) for name, value in scalars.items()}
        line |= {"bottleneck": split.bottleneck, "advice": advice}
        line |= self._suite.scalars()
        is_last = learner.frames >= self.settings.total_environment_frames
        if problems := self._monitor.review(line, self.returns.by_level, is_last):
            line["problems"] = problems
        self._metrics.write(line)
        self._metrics.flush()
        self.events.flush()
        if self._summaries > 1:
            logger.info(
                "%s frames | %s | %s | %s steps/s | policy lag %.1f\n  %s",
                f"{learner.frames:,}",
                tqdm.format_interval(seconds),
                self._describe_return(),
                f"{scalars['steps_per_second']:,.0f}",
                scalars["policy_lag"],
                split,
            )
            if advice and not self._has_advised:
                self._has_advised = True
                logger.info("  For more speed, %s.", advice)
            if text := self._suite.describe():
                logger.info("  %s", text)
        for problem in problems:
            logger.warning("%s", problem)
        self.on_summary(line)

    def _take_metrics(self) -> dict[str, float]:
        """Returns the means over the updates since the last summary, and writes the histograms."""
        sums: dict[str, float] = collections.defaultdict(float)
        counts: collections.Counter[str] = collections.Counter()
        for policy, (updates, means) in self.learner.take_metrics().items():
            prefix = f"{policy}/" if len(self.learner.algorithms) > 1 else ""
            if (actions := means.pop("action_counts", None)) is not None:
                self.events.histogram(f"{prefix}action", actions * updates, self.learner.frames)
            for name, mean in means.items():
                for key in dict.fromkeys((name, prefix + name)):
                    sums[key] += float(mean) * updates
                    counts[key] += updates
        return {name: total / counts[name] for name, total in sums.items()}

    def _return_scalars(self) -> dict[str, float]:
        if (mean := self.returns.mean()) is None:
            return {}
        means = self.returns.level_means()
        scores = suites.level_scores(
            {level: [value] for level, value in means.items()}, self.settings.scores
        )
        scalars = {f"{level}/human_normalized": score for level, score in scores.items()}
        if len(self.levels) > 1:
            scalars |= {f"{level}/mean_return": value for level, value in means.items()}
        return {"mean_return": mean, "mean_length": self.returns.mean_length(), **scalars}

    def _describe_return(self) -> str:
        mean = self.returns.mean()
        if mean is None:
            return "no episode yet"
        return f"return {mean:.{2 if abs(mean) < 10 else 1}f}"

    def _show_progress(self) -> None:
        settings, learner = self.settings, self.learner
        elapsed = time.monotonic() - self._started
        speed = (learner.steps - self._steps_before) / elapsed
        share = learner.frames / settings.total_environment_frames
        frames_left = max(0, settings.total_environment_frames - learner.frames)
        estimates = [frames_left / (speed * settings.num_action_repeats)] if speed else []
        if settings.max_seconds:
            share = max(share, elapsed / settings.max_seconds)
            estimates.append(max(0.0, settings.max_seconds - elapsed))
        left = tqdm.format_interval(min(estimates)) if estimates else "?"
        text = f"{self._describe_return()}, {speed:,.0f} steps/s, {left} left"
        console.show_progress(self._bar, share, text)
