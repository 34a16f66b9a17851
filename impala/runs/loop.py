"""The learner's loop: take a batch, update, report and save, until there is a reason to stop."""

import gc
import logging
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from impala.actors.feed import Feed
from impala.environments.pool import Episode
from impala.errors import UserError
from impala.paths import unused
from impala.result import Result
from impala.runs import curves
from impala.runs.profiling import Profiler
from impala.runs.reports import Reporter
from impala.runs.saving import Saver
from impala.runs.scoring import Scorer
from impala.runs.setup import Setup
from impala.runs.signals import StopRequest
from impala.runs.trainer import Trainer
from impala.trajectory import Trajectory

if TYPE_CHECKING:
    from impala.actors.fleet.intake import Intake

logger = logging.getLogger("impala")

_CURVE_SECONDS = 300.0


class Loop:
    """`run` enters `feed` and `stop`."""

    def __init__(
        self,
        setup: Setup,
        trainer: Trainer,
        reporter: Reporter,
        feed: "Feed | Intake",
        stop: StopRequest,
    ) -> None:
        self._setup, self._trainer, self._reporter = setup, trainer, reporter
        self._feed, self._stop = feed, stop
        self._saver = Saver(setup, trainer, reporter)
        self._scorer = Scorer(setup, trainer, reporter, self._saver, feed, stop)
        self._curve = setup.folder.path / "curve.png"
        # Up to format 3, a run's curve had no mark to know it by.
        if not setup.checkpoint or setup.checkpoint.format_version > 3:
            self._curve = unused(self._curve, may_replace=curves.is_own_picture)

    def run(self) -> Result:
        config, folder = self._setup.config, self._setup.folder
        with self._stop, Profiler(folder.path, config.profile) as profiler:
            try:
                with self._feed:
                    reason = self._train(profiler)
                    if self._is_worth_saving():
                        self._saver.save_at_once()
                    self._scorer.finish()
                self._reporter.finish(self._feed.seconds())
            except BaseException:
                self._save_after_failure()
                raise
            if self._is_worth_saving():
                self._saver.save()
            frames = self._trainer.frames
            logger.info("%s at %s frames. Saved in %s.", reason, f"{frames:,}", config.logdir)
            self._draw_curve()
        seconds = self._reporter.progress().seconds
        return Result(folder.path, frames, seconds, self._reporter.returns.mean(), reason)

    def _train(self, profiler: Profiler) -> str:
        """Returns why it stopped."""
        drawn = time.monotonic()
        while not (reason := self._reason_to_stop()):
            if delivery := self._feed.get():
                self._learn(*delivery)
                profiler.count_update()
                self._scorer.poll()
            self._reporter.poll(self._feed.seconds())
            self._saver.poll()
            if time.monotonic() - drawn >= _CURVE_SECONDS:
                self._draw_curve()
                drawn = time.monotonic()
        return reason

    def _learn(self, batch: Trajectory, episodes: Sequence[Episode]) -> None:
        trainer = self._trainer
        metrics = trainer.update(batch)
        self._reporter.add_update(trainer.policy_of(batch), metrics, episodes)
        if line := trainer.guide.observe(trainer.frames, episodes, float(metrics["gradient_norm"])):
            self._reporter.add_guide_line(line)

    def _reason_to_stop(self) -> str | None:
        config = self._setup.config
        if self._stop.signal_name:
            return f"Stopped by {self._stop.signal_name}"
        if self._reporter.was_told_to_stop:
            return "Stopped by the callback"
        if self._scorer.has_reached_target:
            return f"Reached the target return of {config.target_return:g}"
        if self._trainer.frames >= config.total_environment_frames:
            return "Finished"
        if self._stop.time_is_up():
            return f"Trained for {config.max_seconds:g} s"
        return None

    def _is_worth_saving(self) -> bool:
        # Untrained weights are worth nothing, and would stop the user from correcting the
        # command in the same folder. Diverged ones would fail again on every resume.
        return (
            bool(self._trainer.frames or self._stop.signal_name) and not self._trainer.has_diverged
        )

    def _save_after_failure(self) -> None:
        try:
            if self._is_worth_saving():
                self._saver.save_at_once()
                self._saver.save()
                self._draw_curve()
        except Exception as error:  # It must not hide the first cause.
            logger.warning("The last weights could not be saved: %s", error)

    def _draw_curve(self) -> None:
        try:
            curves.draw([self._setup.folder], self._curve)
        except UserError as error:  # A picture is no reason to stop training.
            logger.warning("The learning curve is not drawn: %s", error)
        # A figure is megabytes of cycles, and training allocates too little to start a collection.
        gc.collect()
