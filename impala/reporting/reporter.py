"""Turns episodes and updates into logs, summaries, advice on speed and the progress bar."""

import collections
import contextlib
import dataclasses
import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from tqdm import tqdm

from impala.actors.curriculum import Curriculum
from impala.actors.source import ActorSeconds, TrajectorySource
from impala.environments import suites
from impala.environments.suites import ScoreSettings
from impala.learner.learner import Learner
from impala.reporting import console
from impala.reporting.logs import Events, JsonLines, json_number
from impala.reporting.scores import RecentReturns
from impala.result import SummaryCallback
from impala.specs.trajectory import Episode
from impala.storage.checkpoints import Progress

_FULLY_BUSY = 0.85
_ADVICE_WITH_IDLE_CORES = {
    "environments": "raise --num_workers, and --num_actors with it",
    "inference": "raise --num_actors for larger batches, or pick a smaller --torso",
    "learner": "raise --num_threads, pick a smaller --torso, or use a GPU",
}
_ADVICE_WITH_BUSY_CORES = {
    "environments": "every core is busy; add cores, and --num_workers follows",
    "inference": "every core is busy; raise --num_actors, or pick a smaller --torso",
    "learner": "every core is busy; pick a smaller --torso, or use a GPU",
}

# More environments would add to a lag that already slows learning.
_HARMFUL_LAG = 6.0
_ADVICE_WITH_HARMFUL_LAG = "the policy lag is high, so raise --batch_size or use fewer environments"

logger = logging.getLogger("impala")

_BAR_SECONDS = 0.5


class Clocks(NamedTuple):
    """Running totals, in seconds."""

    wall: float
    actor: ActorSeconds
    updating: float
    trainer_cpu: float
    workers_cpu: float


def read_clocks(actor: ActorSeconds, updating: float) -> Clocks:
    workers_cpu = 0.0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            times = child.cpu_times()
            workers_cpu += times.user + times.system
    return Clocks(time.monotonic(), actor, updating, time.process_time(), workers_cpu)


class Diagnosis(NamedTuple):
    shares: dict[str, float]
    busy_cores: float
    bottleneck: str
    advice: str

    def __str__(self) -> str:
        split = ", ".join(f"{stage} {share:.0%}" for stage, share in self.shares.items())
        return f"time: {split}; bottleneck: {self.bottleneck} ({self.advice})"


def diagnose(before: Clocks, after: Clocks, cores: int, policy_lag: float) -> Diagnosis:
    """Blames the stage that the actor waits for most or, with every core busy, the costliest."""
    spent = {
        stage: now - getattr(before.actor, stage) for stage, now in after.actor._asdict().items()
    }
    trainer_cpu = after.trainer_cpu - before.trainer_cpu
    workers_cpu = max(0.0, after.workers_cpu - before.workers_cpu)  # A dead one takes its total.
    busy_cores = (trainer_cpu + workers_cpu) / (after.wall - before.wall)
    advice = _ADVICE_WITH_IDLE_CORES
    if busy_cores >= _FULLY_BUSY * cores:
        advice = _ADVICE_WITH_BUSY_CORES
        # Acting and learning share TensorFlow's threads, so how long each ran has to divide them.
        updating = after.updating - before.updating
        learner_cpu = trainer_cpu * updating / (updating + spent["inference"] or 1.0)
        spent = {
            "environments": workers_cpu,
            "inference": trainer_cpu - learner_cpu,
            "learner": learner_cpu,
        }
    total = sum(spent.values()) or 1.0
    bottleneck = max(spent, key=spent.__getitem__)
    shares = {stage: seconds / total for stage, seconds in spent.items()}
    text = advice[bottleneck]
    if policy_lag > _HARMFUL_LAG:
        without_actors = "" if "--num_actors" in text else f"{text}; "
        text = without_actors + _ADVICE_WITH_HARMFUL_LAG
    return Diagnosis(shares, busy_cores, bottleneck, text)


class _Interval:
    """What has happened since the last summary."""

    def __init__(self, learner: Learner, actor_seconds: ActorSeconds) -> None:
        self.start = read_clocks(actor_seconds, learner.update_seconds)
        self.paused: Clocks | None = None
        self.steps_before = learner.steps
        self.updates = 0
        self.sums: dict[str, Any] = collections.defaultdict(float)
        self.counts: dict[str, int] = collections.defaultdict(int)
        self.infos: dict[str, list[float]] = collections.defaultdict(list)
        self.scores: dict[str, float] = {}


class ReportSettings(NamedTuple):
    logdir: str
    summary_seconds: float
    total_environment_frames: int
    max_seconds: float | None
    num_action_repeats: int
    scores: ScoreSettings


@dataclasses.dataclass(eq=False)
class Reporter:
    """Logs each episode, and every so often a summary of the updates since the last."""

    levels: Sequence[str]
    source: TrajectorySource
    learner: Learner
    curriculum: Curriculum
    before: Progress  # Where the run stood when it was resumed.
    settings: ReportSettings
    cores: int  # Those that the run may use.
    on_summary: SummaryCallback | None = None

    def __post_init__(self) -> None:
        levels, learner, before, settings = self.levels, self.learner, self.before, self.settings
        self.returns = RecentReturns(levels)
        self.was_told_to_stop = False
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
        self._learning_rate = 0.0
        self._started = self._bar_shown = time.monotonic()
        self._bar = console.progress_bar()

    def add_update(
        self, policy: str, metrics: dict[str, np.ndarray], episodes: Sequence[Episode]
    ) -> None:
        self._updates += 1
        self._interval.updates += 1
        self._learning_rate = float(metrics.pop("learning_rate"))
        if len(self.learner.algorithms) > 1:
            together = {name: value for name, value in metrics.items() if not value.ndim}
            metrics = together | {f"{policy}/{name}": value for name, value in metrics.items()}
        for name, value in metrics.items():
            self._interval.sums[name] += value.astype(float)
            self._interval.counts[name] += 1
        frames, seconds = self.learner.frames, self._seconds()
        for episode in episodes:
            self._log_episode(episode, frames, seconds)
        self._episodes.flush()
        self._frames = frames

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
        )

    def close(self) -> None:
        for output in (self._bar, *self._logs, self.events):
            output.close()

    def _seconds(self) -> float:
        return round(self.before.seconds + time.monotonic() - self._started, 3)

    def _restarts(self) -> int:
        return self.before.restarts + self.source.restarts()

    def _log_episode(self, episode: Episode, frames: int, seconds: float) -> None:
        level, score = self.levels[episode.level], episode.episode_return
        more = self.curriculum.describe(episode)
        if episode.info:
            more["info"] = {key: json_number(value) for key, value in episode.info.items()}
        for entry in episode.log_entries():
            line = {"frames": frames, "seconds": seconds, "level": level, **entry, **more}
            self._episodes.write(line | {"return": json_number(entry["return"])})
        self.returns.add(level, episode)
        self._level_steps[episode.level] += episode.length
        # An update's episodes are spread over its frames, so that TensorBoard shows each of them.
        self.events.point(f"{level}/episode_return", score, self._frames + 1)
        episode_frames = episode.length * self.settings.num_action_repeats
        self.events.point(f"{level}/episode_frames", episode_frames, self._frames + 1)
        for key, value in episode.info.items():
            self._interval.infos[key].append(value)
        for name, value in self._suite.add(level, score).items():
            self.events.point(name, value, self._frames + 1)

    def _summarize(self) -> None:
        learner, interval = self.learner, self._interval
        self._interval = _Interval(learner, self.source.seconds())
        self._summaries += 1
        seconds = self._seconds()
        end = interval.paused or self._interval.start
        lag = float(interval.sums["policy_lag"] / interval.counts["policy_lag"])
        diagnosis = diagnose(interval.start, end, self.cores, lag)
        for name in [name for name in interval.sums if name.endswith("action_counts")]:
            tag = name.removesuffix("_counts")
            self.events.histogram(tag, interval.sums.pop(name), learner.frames)
        elapsed = end.wall - interval.start.wall
        scalars = {
            "steps_per_second": (learner.steps - interval.steps_before) / elapsed,
            "learning_rate": self._learning_rate,
            "restarts": self._restarts(),
            "busy_cores": diagnosis.busy_cores,
            **{name: float(total / interval.counts[name]) for name, total in interval.sums.items()},
            **{f"time_share/{stage}": share for stage, share in diagnosis.shares.items()},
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
        line |= {"bottleneck": diagnosis.bottleneck, "advice": diagnosis.advice}
        line |= self._suite.scalars()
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
                diagnosis,
            )
            if text := self._suite.describe():
                logger.info("  %s", text)
        if self.on_summary and self.on_summary(line) is True:
            self.was_told_to_stop = True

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
        return {"mean_return": mean, **scalars}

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
