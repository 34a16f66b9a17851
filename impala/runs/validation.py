"""Scores the weights during training: evaluations, the best checkpoint and the target return.

The mean of the last training episodes belongs to earlier weights, and a policy can change greatly
in a few updates. So that mean only says when to look. What counts is a validation: episodes of the
training levels, played with the present weights frozen. If the training environments behave as a
test's would, they play it ("in place"). Otherwise new workers are started for it ("apart").
"""

import dataclasses
import logging
import math
import time
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from impala.actors.actor import Actor
from impala.actors.curriculum import Curriculum
from impala.actors.source import LocalSource, TrajectorySource
from impala.environments.families import names_held_out_level
from impala.errors import RunError
from impala.learner.learner import Learner
from impala.reporting.reporter import Reporter
from impala.reporting.scores import RECENT_EPISODES, Evaluation, PlayedEpisodes
from impala.runs.callbacks import Callbacks
from impala.runs.evaluation import EndlessEpisode, Evaluator, Purpose
from impala.runs.settings import engines_beside
from impala.runs.setup import Setup
from impala.runs.signals import StopRequest
from impala.specs.trajectory import Episode
from impala.storage.checkpoints import Milestones, Saver

logger = logging.getLogger("impala")

_EPISODES_FOR_THE_BEST = 30
_SHARE_FOR_THE_BEST = 0.02  # Of a run's steps, at most.
_SECONDS_IN_PLACE, _SECONDS_APART = 30.0, 150.0  # Least gaps. Workers take 3 s to start.
_PATIENCE = 10  # A validation in place ends at so many times its expected steps.


@dataclasses.dataclass(eq=False)
class Validator:
    """Decides when to evaluate or validate, and does it. Call `poll` after each update."""

    setup: Setup
    source: TrajectorySource
    learner: Learner
    curriculum: Curriculum
    reporter: Reporter
    saver: Saver
    stop: StopRequest
    callbacks: Callbacks

    def __post_init__(self) -> None:
        self.has_reached_target = False  # Whether a validation has confirmed `target_return`.
        setup, config, learner = self.setup, self.setup.config, self.learner
        self._config, self._returns = config, self.reporter.returns
        self._evaluations = Milestones(config.eval_every, learner.frames)
        self._evaluations_choose = bool(config.eval_every) and not (
            config.eval_levels and names_held_out_level(config.eval_levels)
        )
        self._validations_choose = setup.returns_show_progress and not self._evaluations_choose
        self._is_a_list = len(setup.levels.names) > 1
        self._in_place = not setup.can_start_copies or self._trains_as_a_test_plays()
        self._validated_at = time.monotonic(), learner.steps
        self._highest_mean = -math.inf
        self._episodes_for_target = 0  # The count that training must reach before another try.
        self._episodes_for_evaluation = self._tries = 0
        self._can_confirm = self._has_second_copies = True
        self._owes_evaluation = False  # A stop has cut it short.
        self._evaluators: dict[Purpose, Evaluator] = {}

    def close(self) -> None:
        for evaluator in self._evaluators.values():
            evaluator.close()

    def state(self) -> list[Any]:
        """Returns, as JSON, what decides when a deterministic run evaluates and stops."""
        counts = self._tries, self._episodes_for_target, self._episodes_for_evaluation
        return [self._returns.state(), self._owes_evaluation, *counts]

    def restore(self, state: Sequence[Any]) -> None:
        returns, self._owes_evaluation, *counts = state
        self._tries, self._episodes_for_target, self._episodes_for_evaluation = counts
        self._returns.restore(returns)

    def poll(self) -> None:
        if self.callbacks.calls and self._has_second_copies:
            self._in_place = False  # Those calls may have made the training environments easier.
        evaluated = None
        if self._evaluations.passed(self.learner.frames) or self._owes_evaluation:
            evaluated = self._evaluate()
            self._owes_evaluation = not evaluated and self.stop.is_due()
        target = self._config.target_return
        if not self.setup.returns_show_progress:
            if evaluated and target is not None and evaluated.mean_return >= target:
                self._confirm(target)
        elif target is not None and self._seems_to_reach(target):
            self._confirm(target)
        elif self._is_time_to_compare():
            self._highest_mean = self._returns.score() or 0.0
            self._validate(_EPISODES_FOR_THE_BEST)

    def finish(self) -> None:
        """Validates the last weights, which may be the best, unless a signal stopped the run."""
        if not self._can_compare() or self.stop.signal_name:
            return
        if not self.setup.can_start_copies or self._validated_at[1] == self.learner.steps:
            return
        if self.learner.frames >= self._config.total_environment_frames:
            self._validate(_EPISODES_FOR_THE_BEST)
        elif self._highest_mean > -math.inf:  # Then this start was long enough to afford one.
            self.stop.lift_time_limit()
            self._validate(_EPISODES_FOR_THE_BEST)

    def _trains_as_a_test_plays(self) -> bool:
        """Whether the training environments can validate, so that no new workers are needed."""
        config = self._config
        explores = any(
            "epsilon" in one.model.named_weights() for one in self.learner.algorithms.values()
        )
        acts_otherwise = explores or config.greedy or config.forced_policy_lag
        # Validations follow the clock, so a deterministic run's environments must not see them.
        return self._can_play_in_place() and not (acts_otherwise or config.deterministic)

    def _can_play_in_place(self) -> bool:
        is_local = isinstance(self.source, LocalSource)
        return is_local and self.setup.returns_show_progress and not self._is_a_list

    def _actor(self) -> Actor:
        return cast(LocalSource, self.source).actor

    def _seems_to_reach(self, target: float) -> bool:
        if self._returns.count < self._episodes_for_target:
            return False
        return (mean := self._returns.score()) is not None and mean >= target

    def _can_compare(self) -> bool:
        return self._validations_choose and self._returns.score() is not None

    def _is_time_to_compare(self) -> bool:
        moment, steps = self._validated_at
        if time.monotonic() - moment < (_SECONDS_IN_PLACE if self._in_place else _SECONDS_APART):
            return False
        if not self._can_compare():
            return False
        # In a list, that mean would follow the level with the largest rewards.
        if not self._is_a_list and (self._returns.score() or 0.0) < self._highest_mean:
            return False
        affordable = _SHARE_FOR_THE_BEST * (self.learner.steps - steps)
        return affordable >= self._expected_steps(_EPISODES_FOR_THE_BEST)

    def _expected_steps(self, episodes: int) -> float:
        config = self._config
        if not self._in_place:
            return max(episodes, 2 * len(self.setup.levels.names)) * self._returns.mean_length()
        # Episodes in progress have to end first, and all environments play on until the last.
        rows = self._actor().pool.active_environments or config.num_actors
        in_flight = 3 * config.batch_size * config.unroll_length
        return (episodes + rows) * self._returns.mean_length() + in_flight

    def _evaluate(self) -> Evaluation | None:
        setup = self.setup.evaluation
        if setup is None or self._returns.count < self._episodes_for_evaluation:
            return None
        self.reporter.pause()
        if not (played := self._play_apart(setup, Purpose.EVALUATION)):
            return None
        result = setup.sum_up(setup.results(played.with_lost_as_worst()))
        self._report("Evaluation", "eval", result)
        self.curriculum.observe_evaluation(result.level_means)
        if self._evaluations_choose:
            self.saver.offer(result.score)
        self.callbacks.tell("on_evaluation", dict(result.scalars))
        return result

    def _confirm(self, target: float) -> None:
        result = self._validate(RECENT_EPISODES) if self._can_confirm else None
        if result:
            # Without a margin, one of many tries would pass by luck.
            self.has_reached_target = result.mean_return - result.standard_error >= target
        if self.has_reached_target or (not result and self.stop.is_due()):
            return  # A resume makes this try again.
        self._tries += 1
        self._episodes_for_target = self._returns.count + self._tries * RECENT_EPISODES
        if result:
            logger.info("That does not confirm the target of %g, so training goes on.", target)

    def _validate(self, episodes: int) -> Evaluation | None:
        setup = self.setup if self.setup.returns_show_progress else self.setup.evaluation
        assert setup is not None
        self.reporter.pause()
        if self._in_place:
            with self._actor().independent_noise():
                played = self._play_in_place(episodes)
        else:
            each = max(2, math.ceil(episodes / setup.num_groups))
            setup = setup.with_settings(mode="test", test_num_episodes=each)
            try:
                played = self._play_apart(setup, Purpose.VALIDATION)
            except RunError as error:
                self._do_without_second_copies(error)
                played = None
        self._validated_at = time.monotonic(), self.learner.steps
        if not played:
            return None
        result = setup.sum_up(setup.results(played.with_lost_as_worst()))
        text = f"{result.mean_return:.2f} ± {result.standard_error:.2f}"
        text += f" over {len(played.finished)} episodes with the weights frozen"
        self._report("Validation", "validation", result._replace(text=text))
        is_comparable = self._evaluations_choose and not self._config.eval_levels
        if self._validations_choose or is_comparable:
            self.saver.offer(result.score)
        return result

    def _do_without_second_copies(self, error: RunError) -> None:
        """A simulator that holds a port or a device may not start beside training's own."""
        self._validations_choose = self._has_second_copies = False
        self._in_place = self._can_confirm = self._can_play_in_place()
        logger.warning(
            "A validation has failed, so no best checkpoint is picked, and %s any target. %s",
            "the training environments will confirm" if self._in_place else "nothing can confirm",
            error,
        )

    def _report(self, title: str, prefix: str, result: Evaluation) -> None:
        lost = f"; {result.lost} were lost to faults, and count as the worst"
        logger.info("%s: %s%s", title, result.text, lost if result.lost else "")
        self.reporter.add_scalars({f"{prefix}/{name}": x for name, x in result.scalars.items()})

    def _play_apart(self, setup: Setup, purpose: Purpose) -> PlayedEpisodes | None:
        """Plays in workers of its own, as a test does. Returns None if that was cut short."""
        if setup.levels.family.one_per_process:
            engines = engines_beside(self._config.num_actors)
            setup = setup.with_settings(num_actors=engines)
        evaluator = self._evaluators.get(purpose)
        # A used one's seeds depend on what it has played, which must not steer a repeatable run.
        config = self._config
        steers = purpose != Purpose.VALIDATION or config.target_return is not None
        if (
            not evaluator
            or evaluator.setup.config != setup.config
            or (config.deterministic and steers)
        ):
            if evaluator:
                evaluator.close()
            evaluator = self._evaluators[purpose] = Evaluator(setup, (purpose, self.learner.frames))
        try:
            return evaluator.play(self.learner.weights(), lambda *_: not self.stop.is_due())
        except EndlessEpisode as error:
            logger.warning("%s Training goes on.", error)
            self._episodes_for_evaluation = self._returns.count + 1
            return None

    def _play_in_place(self, count: int) -> PlayedEpisodes | None:
        """Lets the actors play on with no updates. Returns None if that was cut short.

        It takes the first episodes to begin, since the first to end would be the short ones.
        """
        pool, (version,) = self._actor().pool, self.learner.updates.values()
        lost, steps_left = pool.lost_episodes.copy(), _PATIENCE * self._expected_steps(count)
        episodes: list[Episode] = []
        counted_rows: set[int] = set()
        has_weights = False
        while len(episodes) < count and steps_left > 0:
            if self.stop.is_due():
                return None
            if not (delivery := self.source.get()):
                continue
            steps_left -= np.count_nonzero(delivery.batch.steps.valid[1:])
            for episode in delivery.episodes if has_weights else ():
                if episode.row in counted_rows:
                    counted_rows.remove(episode.row)
                    episodes.append(episode)
                if len(episodes) + len(counted_rows) < count:
                    counted_rows.add(episode.row)  # Its next episode is beginning.
            has_weights |= bool(np.max(delivery.batch.decisions.version) == version)
        # Environments that the run did not start may leave between two episodes.
        if len(episodes) < (count if self.setup.can_start_copies else count / 2):
            return None
        return PlayedEpisodes(episodes, pool.lost_episodes.copy() - lost)
