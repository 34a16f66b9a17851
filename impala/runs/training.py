"""A training run: start the actors and the learner, then update, report and save until done."""

import contextlib
import gc
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from impala.actors.curriculum import Curriculum
from impala.config.paths import unused
from impala.config.schema import Config
from impala.errors import UserError
from impala.recovery import points
from impala.reporting import curves, trackers
from impala.reporting.learning import TaskFacts
from impala.result import Result, SummaryCallback
from impala.runs import machine
from impala.runs.callbacks import Callback, Callbacks, changed_settings, check_callbacks
from impala.runs.machine import Device
from impala.runs.setup import Setup
from impala.runs.signals import StopRequest
from impala.specs.spaces import continuous_values
from impala.storage import checkpoints
from impala.storage.checkpoints import Checkpoint, Progress, Saver, SaveSettings
from impala.workers.plan import Seeds, training_plans

if TYPE_CHECKING:  # Workers start before TensorFlow is imported, and load while it does.
    from impala.actors.source import Delivery, TrajectorySource
    from impala.learner.learner import Learner
    from impala.reporting.reporter import Reporter

logger = logging.getLogger("impala")

_CURVE_SECONDS = 300.0
_WARM_UP_STEPS = 200  # Gradient steps.
_SCHEDULE = {"learning_rate", "learning_rate_schedule", "total_environment_frames"}

# Starts the actors and then TensorFlow. Its last argument is a teacher's first level, if any.
OpenSource = Callable[
    [Setup, Seeds, int | None], contextlib.AbstractContextManager[tuple["TrajectorySource", Device]]
]


@contextlib.contextmanager
def open_local_source(
    setup: Setup, seeds: Seeds, level_id: int | None
) -> Iterator[tuple["TrajectorySource", Device]]:
    config = setup.config
    plans = training_plans(config.num_actors, len(setup.levels.names))
    pool = setup.new_pool(plans, seeds, level_id)
    pool.inherit_calls(setup.stored_by_callbacks.get("calls", ()))
    with pool:
        device = machine.start_tensorflow(config)
        from impala.actors.source import LocalSource

        actor = setup.new_actor(pool, seeds, device)
        yield LocalSource(actor, setup.batch_specs(), device.name, not config.debug), device


def run_training(
    setup: Setup,
    on_summary: SummaryCallback | None = None,
    open_source: OpenSource = open_local_source,
    given_callbacks: Sequence[Callback] = (),
) -> Result:
    config, progress = setup.config, Progress()
    check_callbacks(config.callbacks, given_callbacks)
    if setup.checkpoint:
        progress = setup.checkpoint.progress._replace(resumes=setup.checkpoint.progress.resumes + 1)
        if progress.frames >= config.total_environment_frames:
            logger.info(
                "The run in %s has finished its %s frames. Raise --total_environment_frames to "
                "train further.",
                config.logdir,
                f"{config.total_environment_frames:,}",
            )
            with trackers.Tracker(config):  # It sends whatever is missing.
                return Result(
                    setup.folder.path, progress.frames, progress.seconds, None, "Finished"
                )
        logger.info("Resuming from %s frames.", f"{progress.frames:,}")
        for name, (old, new) in setup.changes.items():
            logger.info("%s changes from %s to %s.", name, old, new)

    seeds = Seeds(config.seed, progress.resumes, is_test=False)
    stop = StopRequest(config.max_seconds)
    curriculum = setup.new_curriculum(seeds.for_sampling(), stop.is_due)
    with setup.folder.claim(), contextlib.ExitStack() as exits:
        if checkpoints.newest_first(setup.folder.checkpoints) != list(setup.checkpoint_files):
            raise UserError(
                f"Another trainer saved in {setup.folder.path} just now. Run the command again."
            )
        source, device = exits.enter_context(open_source(setup, seeds, curriculum.level_id))
        machine.warn_of_unused_gpu()
        from impala.reporting.reporter import Reporter, ReportSettings
        from impala.reporting.speed import Resources

        callbacks = Callbacks(setup, given_callbacks)
        learner = build_learner(setup, source, device, curriculum)
        _record_start(setup, source.num_workers, device, progress.frames)
        tracker = trackers.Tracker(config)

        def pass_on(summary: dict[str, Any]) -> None:
            tracker.notify()
            callbacks.tell("on_summary", summary)
            if on_summary and on_summary(summary) is True:
                callbacks.has_asked_to_stop = True

        workers = source.num_workers if setup.can_start_copies else 0
        threads, has_gpu = machine.count_threads(config), "GPU" in device.name
        resources = Resources(machine.available_cores(), workers, threads, has_gpu)
        parts = setup.levels.names, source, learner, curriculum, progress
        reporter = Reporter(*parts, config.select(ReportSettings), resources, _task(setup), pass_on)
        with contextlib.closing(reporter):
            trackers.rewind(setup.folder.path, progress.log_sizes.get("metrics.jsonl", 0))
            loop = _TrainingLoop(setup, source, learner, curriculum, reporter, stop, callbacks)
            with tracker:
                return loop.run()


def _task(setup: Setup) -> TaskFacts:
    actions = next(iter(setup.spaces.values())).action
    return TaskFacts(setup.returns_show_progress, continuous_values(actions))


class _TrainingLoop:
    """Takes a batch, updates, reports and saves, until there is a reason to stop."""

    def __init__(
        self,
        setup: Setup,
        source: "TrajectorySource",
        learner: "Learner",
        curriculum: Curriculum,
        reporter: "Reporter",
        stop: StopRequest,
        callbacks: Callbacks,
    ) -> None:
        from impala.runs.validation import Validator

        self._setup, self._source, self._learner = setup, source, learner
        self._curriculum, self._reporter, self._stop = curriculum, reporter, stop
        self._callbacks, self._has_failed = callbacks, False
        self._saver = Saver(
            setup.folder.checkpoints,
            self._snapshot,
            self._follow_checkpoint,
            learner.frames,
            setup.config.select(SaveSettings),
        )
        parts = setup, source, learner, curriculum, reporter, self._saver, stop, callbacks
        self._validator = Validator(*parts)
        if publish := source.between_batches:

            def between_batches() -> None:
                publish()
                source.set_calls(callbacks.calls)

            source.between_batches = between_batches
        self._curve = setup.folder.path / "curve.png"
        # In format 3, a run's curve had no mark to know it by.
        if not setup.checkpoint or setup.checkpoint.format_version > 3:
            self._curve = unused(self._curve, may_replace=curves.is_own_picture)

    def run(self) -> Result:
        from impala.reporting.logs import profiling

        config, folder = self._setup.config, self._setup.folder
        with self._stop, profiling(folder.path, config.profile) as count_update:
            try:
                self._callbacks.begin(self._learner, self._reporter, self._snapshot)
                goes_on_exactly = self._restore_acting()
                if not goes_on_exactly:
                    self._source.set_calls(self._callbacks.calls)
                if config.deterministic and not goes_on_exactly:
                    self._save_resume_point()  # A best checkpoint may come before the first save.
                with self._source, contextlib.closing(self._validator):
                    if goes_on_exactly:
                        self._validator.poll()
                    reason = self._train(count_update)
                    if self._is_worth_saving():
                        self._save_weights_at_once()
                    self._validator.finish()
                self._setup.write_events(self._source, self._reporter.events, self._learner.frames)
                self._reporter.finish()
            except BaseException:
                self._save_after_failure()
                raise
            if self._is_worth_saving():
                self._saver.save()
            frames = self._learner.frames
            logger.info("%s at %s frames. Saved in %s.", reason, f"{frames:,}", config.logdir)
            self._draw_curve()
            self._callbacks.tell("on_end")
        seconds = self._reporter.progress().seconds
        return Result(folder.path, frames, seconds, self._reporter.returns.mean(), reason)

    def _restore_acting(self) -> bool:
        """Returns whether the run goes on just as if it had never stopped."""
        from impala.recovery import acting

        setup, is_exact = self._setup, self._setup.config.deterministic
        if not setup.checkpoint:
            return False
        is_restored = acting.restore(
            self._source, next(iter(setup.batch_specs().values())), is_exact
        )
        if is_exact and is_restored:
            self._validator.restore(points.facts_of(setup.checkpoint)["validator"])
        elif is_exact:
            logger.warning("After this resume, the run differs from one that was never stopped.")
        cast(dict, setup.checkpoint.acting).clear()  # It holds many observations.
        return is_exact and is_restored

    def _train(self, count_update: Callable[[], None]) -> str:
        """Returns why it stopped."""
        drawn = time.monotonic()
        while not (reason := self._reason_to_stop()):
            if delivery := self._source.get():
                self._learn(delivery)
                count_update()
                self._validator.poll()
            self._reporter.poll()
            self._setup.write_events(self._source, self._reporter.events, self._learner.frames)
            self._saver.poll(self._learner.frames)
            if not self._source.between_batches or self._setup.config.debug:
                self._source.set_calls(self._callbacks.calls)
            if time.monotonic() - drawn >= _CURVE_SECONDS:
                self._draw_curve()
                drawn = time.monotonic()
        return reason

    def _learn(self, delivery: "Delivery") -> None:
        learner, (batch, episodes) = self._learner, delivery
        learner.update(batch)
        if not self._source.between_batches:
            self._curriculum.apply(self._source)
        lines = self._reporter.add_update(episodes)
        if line := self._curriculum.observe(learner.frames, episodes, learner.last_gradient_norm):
            self._reporter.add_curriculum_line(line)
        self._callbacks.follow_update(lines)

    def _reason_to_stop(self) -> str | None:
        config = self._setup.config
        if self._stop.signal_name:
            return f"Stopped by {self._stop.signal_name}"
        if self._callbacks.has_asked_to_stop:
            return "Stopped by the callback"
        if self._validator.has_reached_target:
            return f"Reached the target return of {config.target_return:g}"
        if self._learner.frames >= config.total_environment_frames:
            return "Finished"
        if config.stop_at_frames and self._learner.frames >= config.stop_at_frames:
            return "Stopped by --stop_at_frames"
        if self._stop.time_is_up():
            return f"Trained for {config.max_seconds:g} s"
        return None

    def _snapshot(self, flush: bool = True) -> Checkpoint:
        policies, curriculum = self._learner.state(), self._curriculum.state()
        if flush:
            self._reporter.flush()
        spaces = {policy: own.to_json() for policy, own in self._setup.spaces.items()}
        progress = self._reporter.progress()._replace(
            callbacks=self._callbacks.state(),
            warm_up=next(iter(self._learner.algorithms.values())).warming or (),
        )
        return Checkpoint(policies, spaces, progress, curriculum=curriculum)

    def _follow_checkpoint(self) -> None:
        self._save_resume_point()
        if not self._has_failed:
            paths = checkpoints.newest_first(self._setup.folder.checkpoints)
            self._callbacks.tell("on_checkpoint", max(paths, key=lambda x: x.stat().st_mtime))

    def _save_resume_point(self) -> None:
        from impala.recovery import acting
        from impala.storage import replays

        folder, algorithms = self._setup.folder.checkpoints, self._learner.algorithms
        config = self._setup.config
        if (state := None if self._has_failed else acting.state_of(self._source)) is None:
            if not config.deterministic:  # That needs the replay of its last resume point.
                replays.save(folder, algorithms)
            return
        facts = {
            "validator": self._validator.state(),
            "has_replay": any(one.replay or one.saved_replay for one in algorithms.values()),
        }
        point = self._snapshot()._replace(acting=state)
        points.save(folder, config, point, facts, lambda: replays.save(folder, algorithms))

    def _is_worth_saving(self) -> bool:
        # Untrained weights are worth nothing, and would stop the user from correcting the
        # command in the same folder. Diverged ones would fail again on every resume.
        has_begun = self._learner.frames or self._stop.signal_name
        return bool(has_begun) and not self._learner.has_diverged

    def _save_weights_at_once(self) -> None:
        """Saves only the checkpoint. Logs and a replay buffer may be slow to write, or fail."""
        checkpoints.save(self._setup.folder.checkpoints, self._snapshot(flush=False))

    def _save_after_failure(self) -> None:
        self._has_failed = True
        try:
            if self._is_worth_saving():
                self._save_weights_at_once()
                self._saver.save()
                self._draw_curve()
        except Exception as error:  # It must not hide the first cause.
            logger.warning("The last weights could not be saved: %s", error)

    def _draw_curve(self) -> None:
        curves.draw_run(self._setup.folder, self._curve)
        # A figure is megabytes of cycles, and training allocates too little to start a collection.
        gc.collect()


def build_learner(
    setup: Setup, source: "TrajectorySource", device: Device, curriculum: Curriculum
) -> "Learner":
    """Starts from the checkpoint, the initial weights or afresh, and readies the source."""
    import tensorflow as tf

    from impala.learner.algorithms import build_network, find_algorithm
    from impala.learner.learner import Learner, LearnerSettings, restore
    from impala.learner.replicas import replicate
    from impala.networks.graphs import compile_step
    from impala.storage import replays

    config, levels, warm_up = setup.config, len(setup.levels.names), _plan_warm_up(setup)
    algorithms, algorithm = {}, None
    for index, (policy, spaces) in enumerate(setup.spaces.items()):
        with tf.device(device.name):
            network = build_network(
                spaces, config, device.precision, num_levels=levels, for_xla=device.use_xla
            )
            algorithm = find_algorithm(config.algorithm)(network, config, counts_with=algorithm)
        if device.replicas:
            replicate(network, device.replicas, device.use_xla)
        algorithms[policy] = algorithm
        if warm_up:
            algorithm.warm_up(*warm_up)
        if setup.checkpoint:
            restore(algorithm, setup.checkpoint.policies[policy])
            replays.restore(setup.folder.checkpoints, index, algorithm)
        elif setup.initial_weights:
            algorithm.start_from(setup.initial_weights[policy])
    settings = config.select(LearnerSettings)
    learner = Learner(algorithms, source, settings, device.name, device.use_xla)
    curriculum.begin(learner.frames, learner.weights)
    curriculum.apply(source)
    if config.deterministic:
        publish_weights = compile_step(learner.publish_weights, settings.graphs)

        def between_batches() -> None:
            publish_weights()
            curriculum.apply(source)

        source.between_batches = between_batches
    else:
        source.waits_for_learner = any(one.bounds_lag for one in algorithms.values())
    return learner


def _plan_warm_up(setup: Setup) -> tuple[float, int, int] | None:
    """Returns what `Algorithm.warm_up` takes, if resuming would make the learning rate jump.

    Otherwise any earlier warm-up goes on.
    """
    if not setup.checkpoint:
        return None
    config, progress = setup.config.replace(**changed_settings(setup)), setup.checkpoint.progress
    before, now = progress.learning_rate, _scheduled_rate(config, progress.frames)
    if before is None:  # Format 3 does not store it.
        stored = config.replace(**{name: old for name, (old, _) in setup.changes.items()})
        before = _scheduled_rate(stored, progress.frames)
    if now <= 2 * before or (progress.warm_up and not setup.changes.keys() & _SCHEDULE):
        return cast(tuple[float, int, int], tuple(progress.warm_up)) or None
    in_an_update = config.batch_size * config.unroll_length * config.num_action_repeats
    frames_left = config.total_environment_frames - progress.frames
    steps_in_an_update = config.epochs * config.minibatches if config.algorithm == "appo" else 1
    frames = max(1, min(_WARM_UP_STEPS * in_an_update // steps_in_an_update, frames_left // 4))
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


def _record_start(setup: Setup, workers: int, device: Device, frames: int) -> None:
    config = setup.config
    facts = {
        "cores": machine.available_cores(),
        "device": device.name.strip("/"),
        "precision": device.precision,
        "onednn": machine.uses_onednn(),
        "num_workers": workers,
        "num_threads": machine.count_threads(config),
        "native_vector_env": setup.vectorized,
    }
    setup.folder.store_settings(config, facts)
    machine.record_start(setup.folder, setup.given, frames)
    logger.info(
        "Training %s in %s: %d environments in %s, %s network%s, %s on %s%s.",
        config.level_name,
        setup.folder.path,
        config.num_actors,
        f"{workers} worker{'s' * (workers > 1)}" if workers else "a fleet",
        config.torso,
        " with an LSTM" if config.core == "lstm" else "",
        device.precision,
        facts["device"],
        f"; {setup.levels.protocol}" if setup.levels.protocol else "",
    )
