"""Turns episodes and updates into logs, summaries and the progress bar."""

import collections
import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from impala.actors.feed import ActorSeconds
from impala.environments.pool import EnvironmentPool, Episode
from impala.result import SummaryCallback
from impala.runs import console, hardware, suites
from impala.runs.bottleneck import Clocks, diagnose, read_clocks
from impala.runs.checkpoints import Progress
from impala.runs.logs import Events, JsonLines, json_number
from impala.runs.returns import RecentReturns
from impala.runs.setup import Setup
from impala.runs.trainer import Trainer

if TYPE_CHECKING:
    from impala.actors.fleet.intake import Intake

logger = logging.getLogger("impala")

_BAR_SECONDS = 0.5


class _Interval:
    """What has happened since the last summary."""

    def __init__(self, trainer: Trainer, actor_seconds: ActorSeconds) -> None:
        self.start = read_clocks(actor_seconds, trainer.update_seconds)
        self.paused: Clocks | None = None
        self.steps_before = trainer.steps
        self.updates = 0
        self.sums: dict[str, Any] = collections.defaultdict(float)
        self.counts: dict[str, int] = collections.defaultdict(int)
        self.infos: dict[str, list[float]] = collections.defaultdict(list)
        self.scores: dict[str, float] = {}


class Reporter:
    def __init__(
        self,
        setup: Setup,
        pool: "EnvironmentPool | Intake",
        trainer: Trainer,
        before: Progress,
        on_summary: SummaryCallback | None = None,
    ) -> None:
        self.returns = RecentReturns(setup.levels.names)
        self.was_told_to_stop = False
        self._config = setup.config
        self._cores = hardware.available_cores()
        self._pool = pool
        self._levels = setup.levels.names
        self._level_steps = list(before.level_steps or [0] * len(self._levels))
        self._trainer = trainer
        self._before = before
        self._on_summary = on_summary
        self._steps_before, self._frames = trainer.steps, trainer.frames
        self._episodes, self._metrics = (
            JsonLines(setup.folder.path / name, before.log_sizes)
            for name in ("episodes.jsonl", "metrics.jsonl")
        )
        # A start without a guide leaves an earlier one's log as it is.
        name = trainer.guide.log_name
        self._guide_log = JsonLines(setup.folder.path / name, before.log_sizes) if name else None
        self._logs = list(filter(None, (self._episodes, self._metrics, self._guide_log)))
        self._events = Events(setup.folder.path, before.log_sizes)
        self._suite = suites.RunningScores(setup.config, len(self._levels))
        self._interval = _Interval(trainer, ActorSeconds(0.0, 0.0, 0.0))
        self._updates = 0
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
        if len(self._trainer.trainees) > 1:
            together = {name: value for name, value in metrics.items() if not value.ndim}
            metrics = together | {f"{policy}/{name}": value for name, value in metrics.items()}
        for name, value in metrics.items():
            self._interval.sums[name] += value.astype(float)
            self._interval.counts[name] += 1
        frames, seconds = self._trainer.frames, self._seconds()
        for episode in episodes:
            self._log_episode(episode, frames, seconds)
        self._episodes.flush()
        self._frames = frames

    def add_guide_line(self, line: Mapping[str, Any]) -> None:
        assert self._guide_log is not None
        self._guide_log.write({"frames": self._trainer.frames, "seconds": self._seconds(), **line})
        self._guide_log.flush()

    def pause(self, actor_seconds: ActorSeconds) -> None:
        """Leaves the time until the next `poll` out of the speed. That then writes a summary."""
        clocks = read_clocks(actor_seconds, self._trainer.update_seconds)
        self._interval.paused = self._interval.paused or clocks

    def add_scalars(self, scalars: Mapping[str, float]) -> None:
        """Adds them to the next summary."""
        self._interval.scores |= scalars

    def poll(self, actor_seconds: ActorSeconds) -> None:
        """Writes whatever is due."""
        now = time.monotonic()
        # A summary follows an update, so that its speed is exact. The first marks the start.
        is_due = (
            not self._summaries or now - self._interval.start.wall >= self._config.summary_seconds
        )
        if self._updates and (is_due or self._interval.paused):
            self._summarize(actor_seconds)
        self._updates = 0
        self._events.take_metrics(self._pool.metrics, self._trainer.frames)
        if not self._bar.disable and now - self._bar_shown >= _BAR_SECONDS:
            self._bar_shown = now
            self._show_progress()

    def finish(self, actor_seconds: ActorSeconds) -> None:
        self._events.take_metrics(self._pool.metrics, self._trainer.frames)
        if self._interval.updates:
            self._summarize(actor_seconds)

    def flush(self) -> None:
        for log in self._logs:
            log.sync()
        self._events.flush()

    def progress(self) -> Progress:
        """Returns how far the run has come, with the logs as far as they have been flushed."""
        sizes = {name: n for name, n in self._before.log_sizes.items() if name.endswith(".jsonl")}
        for log in self._logs:
            sizes |= log.sizes()
        return self._before._replace(
            frames=self._trainer.frames,
            seconds=self._seconds(),
            restarts=self._restarts(),
            log_sizes=sizes | self._events.sizes(),
            learning_rate=self._trainer.learning_rate(),
            level_steps=list(self._level_steps),
        )

    def close(self) -> None:
        for output in (self._bar, *self._logs, self._events):
            output.close()

    def _seconds(self) -> float:
        return round(self._before.seconds + time.monotonic() - self._started, 3)

    def _restarts(self) -> int:
        return self._before.restarts + self._pool.restarts

    def _log_episode(self, episode: Episode, frames: int, seconds: float) -> None:
        level, score = self._levels[episode.level], episode.episode_return
        line = {"frames": frames, "seconds": seconds, "level": level}
        line |= {"return": json_number(score), "length": episode.length}
        if episode.info:
            line["info"] = {key: json_number(value) for key, value in episode.info.items()}
        if episode.seats:
            self._log_game(episode, line)
        else:
            self._episodes.write(line)
        self.returns.add(level, score, episode.length)
        self._level_steps[episode.level] += episode.length
        # An update's episodes are spread over its frames, so that TensorBoard shows each of them.
        self._events.point(f"{level}/episode_return", score, self._frames + 1)
        episode_frames = episode.length * self._config.num_action_repeats
        self._events.point(f"{level}/episode_frames", episode_frames, self._frames + 1)
        for key, value in episode.info.items():
            self._interval.infos[key].append(value)
        for name, value in self._suite.add(level, score).items():
            self._events.point(name, value, self._frames + 1)

    def _log_game(self, game: Episode, line: Mapping[str, Any]) -> None:
        shared = {"opponent": game.opponent, **self._trainer.guide.describe(game)}
        if game.outcome:
            shared["outcome"] = game.outcome
            self.returns.add_outcome(game.opponent, game.outcome)
        for seat, (score, length) in game.seats.items():
            own = {"return": json_number(score), "length": length, "seat": seat}
            self._episodes.write({**line, **own, **shared})

    def _summarize(self, actor_seconds: ActorSeconds) -> None:
        trainer, interval = self._trainer, self._interval
        self._interval = _Interval(trainer, actor_seconds)
        self._summaries += 1
        seconds = self._seconds()
        end = interval.paused or self._interval.start
        lag = float(interval.sums["policy_lag"] / interval.counts["policy_lag"])
        diagnosis = diagnose(interval.start, end, self._cores, lag)
        for name in [name for name in interval.sums if name.endswith("action_counts")]:
            tag = name.removesuffix("_counts")
            self._events.histogram(tag, interval.sums.pop(name), trainer.frames)
        elapsed = end.wall - interval.start.wall
        scalars = {
            "steps_per_second": (trainer.steps - interval.steps_before) / elapsed,
            "learning_rate": self._learning_rate,
            "restarts": self._restarts(),
            "busy_cores": diagnosis.busy_cores,
            **{name: float(total / interval.counts[name]) for name, total in interval.sums.items()},
            **{f"time_share/{stage}": share for stage, share in diagnosis.shares.items()},
            **{f"info/{key}": statistics.fmean(values) for key, values in interval.infos.items()},
            **self._return_scalars(),
            **self.returns.outcome_rates(),
            **trainer.guide.scalars(),
            **self._pool.scalars(),
            **interval.scores,
        }
        for name, value in scalars.items():
            self._events.scalar(name, value, trainer.frames)
        line: dict[str, Any] = {"frames": trainer.frames, "steps": trainer.steps}
        line |= {"seconds": seconds, "time": round(time.time(), 3)}
        line |= {name: json_number(value) for name, value in scalars.items()}
        line |= {"bottleneck": diagnosis.bottleneck, "advice": diagnosis.advice}
        line |= self._suite.scalars()
        self._metrics.write(line)
        self._metrics.flush()
        self._events.flush()
        if self._summaries > 1:
            logger.info(
                "%s frames | %s | %s | %s steps/s | policy lag %.1f\n  %s",
                f"{trainer.frames:,}",
                tqdm.format_interval(seconds),
                self._describe_return(),
                f"{scalars['steps_per_second']:,.0f}",
                scalars["policy_lag"],
                diagnosis,
            )
            if text := self._suite.describe():
                logger.info("  %s", text)
        if self._on_summary and self._on_summary(line) is True:
            self.was_told_to_stop = True

    def _return_scalars(self) -> dict[str, float]:
        if (mean := self.returns.mean()) is None:
            return {}
        means = self.returns.level_means()
        scores = suites.level_scores(
            {level: [value] for level, value in means.items()}, self._config
        )
        scalars = {f"{level}/human_normalized": score for level, score in scores.items()}
        if len(self._levels) > 1:
            scalars |= {f"{level}/mean_return": value for level, value in means.items()}
        return {"mean_return": mean, **scalars}

    def _describe_return(self) -> str:
        mean = self.returns.mean()
        if mean is None:
            return "no episode yet"
        return f"return {mean:.{2 if abs(mean) < 10 else 1}f}"

    def _show_progress(self) -> None:
        config, trainer = self._config, self._trainer
        elapsed = time.monotonic() - self._started
        speed = (trainer.steps - self._steps_before) / elapsed
        share = trainer.frames / config.total_environment_frames
        frames_left = max(0, config.total_environment_frames - trainer.frames)
        estimates = [frames_left / (speed * config.num_action_repeats)] if speed else []
        if config.max_seconds:
            share = max(share, elapsed / config.max_seconds)
            estimates.append(max(0.0, config.max_seconds - elapsed))
        left = tqdm.format_interval(min(estimates)) if estimates else "?"
        text = f"{self._describe_return()}, {speed:,.0f} steps/s, {left} left"
        console.show_progress(self._bar, share, text)
