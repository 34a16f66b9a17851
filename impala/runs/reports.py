"""Turns episodes and updates into logs, summaries and the progress bar."""

import collections
import logging
import statistics
import time
from typing import Any

import numpy as np
from tqdm import tqdm

from impala.actors.feed import ActorSeconds
from impala.environments.pool import EnvironmentPool, Episode
from impala.runs import console, hardware, suites
from impala.runs.bottleneck import diagnose, read_clocks
from impala.runs.checkpoints import Progress
from impala.runs.logs import Events, JsonLines, json_number
from impala.runs.setup import Setup
from impala.runs.trainer import Trainer

logger = logging.getLogger("impala")

RECENT_EPISODES = 100
_BAR_SECONDS = 0.5


class _Interval:
    """What has happened since the last summary."""

    def __init__(self, trainer: Trainer, actor_seconds: ActorSeconds) -> None:
        self.start = read_clocks(actor_seconds, trainer.update_seconds)
        self.steps_before = trainer.steps
        self.updates = 0
        self.sums: dict[str, Any] = collections.defaultdict(float)
        self.infos: dict[str, list[float]] = collections.defaultdict(list)


class Reporter:
    def __init__(
        self, setup: Setup, pool: EnvironmentPool, trainer: Trainer, before: Progress
    ) -> None:
        self._config = setup.config
        self._cores = hardware.available_cores()
        self._pool = pool
        self._trainer = trainer
        self._before = before
        self._steps_before = trainer.steps
        self._episodes, self._metrics = (
            JsonLines(setup.folder.path / name, before.log_sizes.get(name, 0))
            for name in ("episodes.jsonl", "metrics.jsonl")
        )
        self._events = Events(setup.folder.path)
        self._recent: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._suite_returns: dict[str, list[float]] | None = None
        if suites.is_dmlab30(setup.config):
            self._suite_returns = {}
        self._suite_scores: dict[str, float] = {}
        self._interval = _Interval(trainer, ActorSeconds(0.0, 0.0, 0.0))
        self._updates = 0
        self._summaries = 0
        self._learning_rate = 0.0
        self._started = self._bar_shown = time.monotonic()
        self._bar = console.progress_bar()

    def add_update(self, metrics: dict[str, np.ndarray]) -> None:
        self._updates += 1
        self._interval.updates += 1
        self._learning_rate = float(metrics.pop("learning_rate"))
        for name, value in metrics.items():
            self._interval.sums[name] += value.astype(float)

    def poll(self, actor_seconds: ActorSeconds) -> None:
        """Logs new episodes, and whatever else is due."""
        self._log_episodes()
        now = time.monotonic()
        # A summary follows an update, so that its speed is exact. The first marks the start.
        is_due = (
            not self._summaries or now - self._interval.start.wall >= self._config.summary_seconds
        )
        if is_due and self._updates:
            self._summarize(actor_seconds)
        self._updates = 0
        if not self._bar.disable and now - self._bar_shown >= _BAR_SECONDS:
            self._bar_shown = now
            self._show_progress()

    def finish(self, actor_seconds: ActorSeconds) -> None:
        self._log_episodes()
        if self._interval.updates:
            self._summarize(actor_seconds)

    def has_reached(self, target_return: float) -> bool:
        recent = self._recent
        return len(recent) == RECENT_EPISODES and sum(recent) / len(recent) >= target_return

    def progress(self) -> Progress:
        """Flushes the logs, and returns how far the run has come."""
        return self._before._replace(
            frames=self._trainer.frames,
            seconds=self._seconds(),
            restarts=self._before.restarts + self._pool.restarts,
            log_sizes={log.name: log.flush() for log in (self._episodes, self._metrics)},
        )

    def close(self) -> None:
        for output in (self._bar, self._episodes, self._metrics, self._events):
            output.close()

    def _seconds(self) -> float:
        return round(self._before.seconds + time.monotonic() - self._started, 3)

    def _log_episodes(self) -> None:
        if self._pool.episodes:
            frames, seconds = self._trainer.frames, self._seconds()
            while self._pool.episodes:
                self._log_episode(self._pool.episodes.popleft(), frames, seconds)
            self._episodes.flush()

    def _log_episode(self, episode: Episode, frames: int, seconds: float) -> None:
        level, score = self._pool.levels.names[episode.level], episode.episode_return
        line = {"frames": frames, "seconds": seconds, "level": level}
        line |= {"return": json_number(score), "length": episode.length}
        if episode.info:
            line["info"] = {key: json_number(value) for key, value in episode.info.items()}
        self._episodes.write(line)
        self._recent.append(score)
        self._events.scalar(f"{level}/episode_return", score, frames)
        episode_frames = episode.length * self._config.num_action_repeats
        self._events.scalar(f"{level}/episode_frames", episode_frames, frames)
        for key, value in episode.info.items():
            self._interval.infos[key].append(value)
        if self._suite_returns is not None:
            self._suite_returns.setdefault(level, []).append(score)
            if len(self._suite_returns) == len(self._pool.levels.names):
                self._suite_scores = suites.dmlab30_scores(self._suite_returns, self._config)
                self._suite_returns = {}
                for name in ("no_cap", "cap_100"):
                    self._events.scalar(
                        f"dmlab30/training_{name}", self._suite_scores[name], frames
                    )

    def _summarize(self, actor_seconds: ActorSeconds) -> None:
        trainer, interval = self._trainer, self._interval
        self._interval = _Interval(trainer, actor_seconds)
        self._summaries += 1
        progress = self.progress()
        diagnosis = diagnose(interval.start, self._interval.start, self._cores)
        self._events.histogram("action", interval.sums.pop("action_counts"), trainer.frames)
        elapsed = self._interval.start.wall - interval.start.wall
        scalars = {
            "steps_per_second": (trainer.steps - interval.steps_before) / elapsed,
            "learning_rate": self._learning_rate,
            "restarts": progress.restarts,
            "busy_cores": diagnosis.busy_cores,
            **{name: float(total / interval.updates) for name, total in interval.sums.items()},
            **{f"time_share/{stage}": share for stage, share in diagnosis.shares.items()},
            **{f"info/{key}": statistics.fmean(values) for key, values in interval.infos.items()},
        }
        if self._recent:
            scalars["mean_return"] = statistics.fmean(self._recent)
        for name, value in scalars.items():
            self._events.scalar(name, value, trainer.frames)
        line: dict[str, Any] = {"frames": trainer.frames, "steps": trainer.steps}
        line |= {"seconds": progress.seconds, "time": round(time.time(), 3)}
        line |= {name: json_number(value) for name, value in scalars.items()}
        line |= {"bottleneck": diagnosis.bottleneck, "advice": diagnosis.advice}
        if scores := self._suite_scores:
            line |= {f"dmlab30/training_{name}": value for name, value in scores.items()}
        self._metrics.write(line)
        self._metrics.flush()
        self._events.flush()
        if self._summaries > 1:
            logger.info(
                "%s frames | %s | %s | %s steps/s | policy lag %.1f\n  %s",
                f"{trainer.frames:,}",
                tqdm.format_interval(progress.seconds),
                self._describe_return(),
                f"{scalars['steps_per_second']:,.0f}",
                scalars["policy_lag"],
                diagnosis,
            )
            if scores:
                logger.info("  %s", suites.describe_scores(scores))

    def _describe_return(self) -> str:
        return f"return {statistics.fmean(self._recent):.1f}" if self._recent else "no episode yet"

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
