"""Decides when a training run saves, and what: the latest, the best, and those kept for good."""

import logging
import math
import time

from impala.runs import checkpoints, replays, scores
from impala.runs.checkpoints import Checkpoint, Score
from impala.runs.reports import Reporter
from impala.runs.setup import Setup
from impala.runs.trainer import Trainer

logger = logging.getLogger("impala")

_FIRST_SECONDS = 30.0  # Until the first checkpoint of a start, at most.


class Milestones:
    """Says when the frames have passed another multiple of `every`."""

    def __init__(self, every: int | None, frames: int) -> None:
        self._every = every or math.inf
        self._passed = frames // self._every

    def passed(self, frames: int) -> bool:
        before, self._passed = self._passed, frames // self._every
        return self._passed > before


class Saver:
    def __init__(self, setup: Setup, trainer: Trainer, reporter: Reporter) -> None:
        self._config = setup.config
        self._folder = setup.folder.checkpoints
        self._spaces = {policy: spaces.to_json() for policy, spaces in setup.spaces.items()}
        self._trainer = trainer
        self._reporter = reporter
        self._due = time.monotonic() + min(_FIRST_SECONDS, self._config.checkpoint_seconds)
        self._to_keep = Milestones(self._config.keep_checkpoint_every, trainer.frames)
        self._best = checkpoints.best_score(self._folder)

    def poll(self) -> None:
        if self._to_keep.passed(self._trainer.frames):
            checkpoints.save_for_good(self._folder, self._checkpoint())
        if self._trainer.frames and time.monotonic() >= self._due:
            self.save()

    def save_at_once(self) -> None:
        """Saves the weights and nothing else: logs and a replay may be slow, or fail."""
        checkpoints.save(self._folder, self._checkpoint(flush=False))

    def save(self) -> None:
        checkpoints.save(self._folder, self._checkpoint())
        replays.save(self._folder, self._trainer.learners())
        self._due = time.monotonic() + self._config.checkpoint_seconds

    def offer(self, score: Score) -> None:
        """Saves the present weights as the best, unless an earlier score of this kind beats it."""
        if self._best and self._best.measured_on != score.measured_on:
            path, self._best = checkpoints.set_best_aside(self._folder), None
            logger.info("Scores are measured another way now. The best so far stays as %s.", path)
        if self._best is None or scores.beats(score, self._best):
            checkpoints.save_best(self._folder, self._checkpoint()._replace(score=score))
            self._best = score

    def _checkpoint(self, flush: bool = True) -> Checkpoint:
        policies, guide = self._trainer.state(), self._trainer.guide.state()
        if flush:
            self._reporter.flush()
        return Checkpoint(policies, self._spaces, self._reporter.progress(), guide=guide)
