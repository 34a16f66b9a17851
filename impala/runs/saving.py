"""Decides when a training run saves, and what: the latest, the best, and those kept for good."""

import logging
import math
import time

from impala.actors.guide import GuideState
from impala.runs import checkpoints
from impala.runs.checkpoints import Checkpoint, Score
from impala.runs.reports import Reporter
from impala.runs.setup import Setup
from impala.runs.trainer import Trainer

logger = logging.getLogger("impala")

_BEST_SECONDS = 30.0  # A rising score would otherwise be saved after every update.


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
        # Against opponents that learn too, training's returns say nothing of progress.
        self._goes_by_training = not (setup.evaluation or setup.seating)
        self._trainer = trainer
        self._reporter = reporter
        self._saved = self._compared = time.monotonic()
        self._to_keep = Milestones(self._config.keep_checkpoint_every, trainer.frames)
        self._best = checkpoints.best_score(self._folder)

    def poll(self) -> None:
        if self._to_keep.passed(self._trainer.frames):
            checkpoints.save_for_good(self._folder, self._checkpoint())
        if time.monotonic() - self._saved >= self._config.checkpoint_seconds:
            self.save()
        elif time.monotonic() - self._compared >= _BEST_SECONDS:
            self._compare_training_score()

    def save(self) -> None:
        checkpoints.save(self._folder, self._checkpoint())
        self._compare_training_score()
        self._saved = time.monotonic()

    def offer(self, score: Score) -> None:
        """Saves the present weights as the best, unless an earlier score of this kind beats it."""
        if self._best and self._best.measured_on != score.measured_on:
            path, self._best = checkpoints.set_best_aside(self._folder), None
            logger.info("Scores are measured another way now. The best so far stays as %s.", path)
        if self._best is None or score.value > self._best.value:
            best = self._checkpoint()._replace(score=score, guide=GuideState())  # Never resumed.
            checkpoints.save_best(self._folder, best)
            self._best = score

    def _compare_training_score(self) -> None:
        self._compared = time.monotonic()
        if self._goes_by_training and (value := self._reporter.returns.score()) is not None:
            self.offer(Score(value, "training"))

    def _checkpoint(self) -> Checkpoint:
        policies, guide = self._trainer.state(), self._trainer.guide.state()
        return Checkpoint(policies, self._spaces, self._reporter.progress(), guide=guide)
