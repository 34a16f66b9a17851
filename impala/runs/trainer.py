"""Joins the learners to the actor, and both to the guide."""

import contextlib
import logging
import time
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from impala.actors.actor import Actor
from impala.actors.guide import Guide, Weights
from impala.actors.rows import rows_for
from impala.config import Config
from impala.environments.pool import EnvironmentPool, layouts_for
from impala.errors import RunError
from impala.graphs import compile_step
from impala.learner.algorithms import Algorithm, find_algorithm
from impala.learner.replicas import replicator
from impala.runs import replays
from impala.runs.agents import build_agent, build_players
from impala.runs.checkpoints import PolicyState
from impala.runs.runtime import Device
from impala.runs.setup import Setup
from impala.runs.trainee import Trainee
from impala.trajectory import Trajectory

if TYPE_CHECKING:
    from impala.actors.fleet.intake import Intake

logger = logging.getLogger("impala")

_WARM_UP_UPDATES = 200


class Trainer:
    """Starts from the setup's checkpoint, from its initial weights, or afresh.

    Attributes:
        actor: What the guide directs: an `Actor`, or the intake of a fleet.
        trainees, updates: By the name of their policy.
        hand_over: In a deterministic run, the function that gives the actor the newest weights and
            the guide's orders. In any other it is None, and those follow each update.
    """

    def __init__(
        self,
        setup: Setup,
        pool: "EnvironmentPool | Intake",
        device: Device,
        seed: int,
        guide: Guide,
    ) -> None:
        config = setup.config
        self.guide = guide
        self.has_diverged = False
        self.update_seconds = 0.0
        players = build_players(setup, device.precision)
        self.actor: Any = pool
        has_fleet = not isinstance(pool, EnvironmentPool)
        if not isinstance(pool, EnvironmentPool):
            # These never act. They say what form the fleet's batches have.
            layouts = layouts_for(setup.spaces, setup.levels.family, setup.seating, 1)
            all_rows = rows_for(layouts, 1, players, config)
        else:
            self.actor = Actor(pool, players, config, seed, device.use_xla)
            all_rows = self.actor.rows
        strategy = replicator(device.replicas) if device.replicas else None
        self.updates: dict[str, int] = {}
        self.trainees: dict[str, Trainee] = {}
        learner, warm_up = None, _plan_warm_up(setup)
        for (policy, spaces), rows in zip(setup.spaces.items(), all_rows, strict=True):
            with strategy.scope() if strategy else contextlib.nullcontext():
                levels = len(setup.levels.names)
                agent = build_agent(spaces, config, device.precision, num_levels=levels)
                learner = find_algorithm(config.algorithm)(agent, config, counts_with=learner)
            if warm_up:
                learner.warm_up(*warm_up)
            self.trainees[policy] = trainee = Trainee(
                agent, learner, rows, config, device.use_xla, strategy, has_fleet
            )
            if setup.checkpoint:
                trainee.restore(setup.checkpoint.policies[policy])
                replays.restore(setup.folder.checkpoints, len(self.trainees) - 1, learner)
            elif setup.initial_weights:
                # Another algorithm may have had other heads.
                given, own = setup.initial_weights[policy], trainee.weights()
                agent.load_weights({name: given.get(name, fresh) for name, fresh in own.items()})
            self.frames, self.steps = int(learner.frames.numpy()), int(learner.steps.numpy())
            self.updates[policy] = int(learner.updates.numpy())
        self._give_weights()
        if not isinstance(pool, EnvironmentPool):
            specs = {
                name: rows.batch_spec for name, rows in zip(setup.spaces, all_rows, strict=True)
            }
            pool.serve(specs, device.name, self.weights, self.updates)
        guide.begin(self.frames, self.weights)
        guide.direct(self.actor)
        self.hand_over = None
        if config.deterministic:
            self._give_compiled = compile_step(self._give_weights, config)
            self.hand_over = self._hand_over

    def policy_of(self, batch: Trajectory) -> str:
        names = list(self.trainees)
        return names[np.asarray(batch.decisions.policy).item(0) if len(names) > 1 else 0]

    def update(self, batch: Trajectory) -> dict[str, np.ndarray]:
        """Trains on one batch, and returns its metrics."""
        policy, started = self.policy_of(batch), time.monotonic()
        trainee = self.trainees[policy]
        metrics = trainee.update(batch)
        self.update_seconds += time.monotonic() - started
        if not metrics.pop("finite"):
            self._give_up(trainee.learner.find_non_finite(batch))
        self.frames, self.steps = int(metrics.pop("frames")), int(metrics.pop("steps"))
        self.updates[policy] += 1
        if not self.hand_over:
            self.guide.direct(self.actor)
        return metrics

    def learners(self) -> dict[str, Algorithm]:
        return {policy: trainee.learner for policy, trainee in self.trainees.items()}

    def learning_rate(self) -> float:
        return float(next(iter(self.learners().values())).scheduled_rate())

    def weights(self) -> Weights:
        return {policy: trainee.weights() for policy, trainee in self.trainees.items()}

    def state(self) -> dict[str, PolicyState]:
        """Returns what a checkpoint holds. Raises if the last step overflowed any of it."""
        states = {policy: trainee.state() for policy, trainee in self.trainees.items()}
        for state in states.values():
            arrays = {**state.weights, **state.learner}
            if names := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
                self._give_up(", ".join(names))
        return states

    def _give_up(self, source: str) -> NoReturn:
        self.has_diverged = True
        raise RunError(
            f"Training has diverged: there is a NaN or an infinity in {source}. These weights are "
            "not saved. Run again with a lower --learning_rate or --reward_scale, or with "
            "--max_gradient_norm, to go on from the last checkpoint."
        )

    def _give_weights(self) -> None:
        for trainee in self.trainees.values():
            trainee.give_weights()

    def _hand_over(self) -> None:
        self._give_compiled()
        self.guide.direct(self.actor)


def _plan_warm_up(setup: Setup) -> tuple[float, int, int] | None:
    """Returns what `Algorithm.warm_up` takes, if resuming would make the learning rate jump."""
    if not setup.checkpoint:
        return None
    config, progress = setup.config, setup.checkpoint.progress
    before, now = progress.learning_rate, _scheduled_rate(config, progress.frames)
    if before is None:  # Format 3 does not store it.
        stored = config.replace(**{name: old for name, (old, _) in setup.changes.items()})
        before = _scheduled_rate(stored, progress.frames)
    if now <= 2 * before:
        return None
    in_an_update = config.batch_size * config.unroll_length * config.num_action_repeats
    frames_left = config.total_environment_frames - progress.frames
    frames = max(1, min(_WARM_UP_UPDATES * in_an_update, frames_left // 4))
    logger.info(
        "The learning rate had reached %.2g, and its schedule now gives %.2g. It warms up to that "
        "over the next %s frames.",
        before,
        now,
        f"{frames:,}",
    )
    return before, progress.frames, frames


def _scheduled_rate(config: Config, frames: int) -> float:
    is_linear = config.learning_rate_schedule == "linear"
    return config.learning_rate * max(0.0, 1 - is_linear * frames / config.total_environment_frames)
