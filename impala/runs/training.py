"""The life of a training run: start, update until told to stop, save."""

import contextlib
import gc
import logging
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from impala.environments.plan import RowPlan, Seeds, training_plans
from impala.environments.pool import EnvironmentPool, Episode
from impala.errors import UserError
from impala.result import Result, SummaryCallback
from impala.runs import checkpoints, curves, evaluation, fleet, hardware, starts
from impala.runs.checkpoints import Progress
from impala.runs.guides import choose_guide
from impala.runs.saving import Milestones, Saver
from impala.runs.setup import Setup
from impala.runs.signals import StopRequest
from impala.trajectory import Trajectory

if TYPE_CHECKING:
    from impala.actors.feed import Feed
    from impala.actors.fleet.intake import Intake
    from impala.runs.reports import Reporter
    from impala.runs.trainer import Trainer

logger = logging.getLogger("impala")

_CURVE_SECONDS = 300.0


def run_training(setup: Setup, on_summary: SummaryCallback | None = None) -> Result:
    config, checkpoint = setup.config, setup.checkpoint
    progress = Progress()
    if checkpoint:
        progress = checkpoint.progress._replace(resumes=checkpoint.progress.resumes + 1)
        if progress.frames >= config.total_environment_frames:
            logger.info(
                "The run in %s has finished its %s frames. Raise --total_environment_frames to "
                "train further.",
                setup.folder.path,
                f"{config.total_environment_frames:,}",
            )
            return Result(setup.folder.path, progress.frames, progress.seconds, reason="Finished")
        logger.info("Resuming from %s frames.", f"{progress.frames:,}")
        for name, (old, new) in setup.changes.items():
            logger.info("%s changes from %s to %s.", name, old, new)
        if config.deterministic:
            logger.warning("After this resume, the run differs from one that was never stopped.")

    seeds = Seeds(config.seed, progress.resumes, is_test=False)
    guide = choose_guide(setup, seeds.for_sampling())
    actors: Any = (
        fleet.open_fleet(setup, progress.resumes, guide.order)
        if fleet.has_fleet(config)
        else training_pool(setup, seeds, guide.order)
    )
    # Workers build their environments while TensorFlow loads.
    with _claim(setup), actors as pool:
        device = hardware.start_tensorflow(config)
        from impala.actors.feed import Feed
        from impala.runs.reports import Reporter
        from impala.runs.trainer import Trainer

        is_local = isinstance(pool, EnvironmentPool)
        source = pool if is_local else pool.intake()
        trainer = Trainer(setup, source, device, seeds.for_sampling(), guide)
        feed = (
            Feed(trainer.actor, device.name, not config.debug, trainer.hand_over)
            if is_local
            else source
        )
        _record_start(setup, len(pool.group) if is_local else 0, device, progress.frames)
        with contextlib.closing(Reporter(setup, source, trainer, progress, on_summary)) as reporter:
            result = _train(setup, trainer, reporter, feed)
        if not is_local:
            pool.dismiss()
        return result


@contextlib.contextmanager
def _claim(setup: Setup) -> Iterator[None]:
    with setup.folder.claim():
        if checkpoints.newest_first(setup.folder.checkpoints) != list(setup.checkpoint_files):
            raise UserError(
                f"Another trainer saved in {setup.folder.path} just now. Run the command again."
            )
        yield


def training_pool(
    setup: Setup, seeds: Seeds, order: int | None, plans: list[RowPlan] | None = None
) -> EnvironmentPool:
    config, levels = setup.config, setup.levels
    plans = plans or training_plans(config.num_actors, len(levels.names))
    workers = hardware.count_workers(config, levels.family.one_per_process, setup.vectorized)
    return EnvironmentPool(
        levels, setup.spaces, plans, seeds, workers, config, setup.vectorized, setup.seating, order
    )


def _record_start(setup: Setup, workers: int, device: hardware.Device, frames: int) -> None:
    config = setup.config
    machine = {
        "cores": hardware.available_cores(),
        "device": device.name.strip("/"),
        "precision": device.precision,
        "onednn": hardware.uses_onednn(),
        "num_workers": workers,
        "num_threads": hardware.count_threads(config),
        "native_vector_env": setup.vectorized,
    }
    setup.folder.store_settings(config, machine)
    starts.record(setup.folder, setup.given, frames)
    logger.info(
        "Training %s in %s: %d environments in %s, %s network%s, %s on %s.",
        config.level_name,
        setup.folder.path,
        config.num_actors,
        f"{workers} workers" if workers else "a fleet",
        config.torso,
        " with an LSTM" if config.core == "lstm" else "",
        device.precision,
        machine["device"],
    )


def _train(setup: Setup, trainer: "Trainer", reporter: "Reporter", feed: "Feed | Intake") -> Result:
    from impala.runs.profiling import Profiler

    config, folder = setup.config, setup.folder
    started = drawn = time.monotonic()
    saver = Saver(setup, trainer, reporter)
    evaluations = Milestones(config.eval_every, trainer.frames)

    def time_is_up() -> bool:
        return config.max_seconds is not None and time.monotonic() - started >= config.max_seconds

    def reason_to_stop() -> str | None:
        if stop.signal_name:
            return f"Stopped by {stop.signal_name}"
        if reporter.was_told_to_stop:
            return "Stopped by the callback"
        if trainer.frames >= config.total_environment_frames:
            return "Finished"
        if time_is_up():
            return f"Trained for {config.max_seconds:g} s"
        if config.target_return is not None and reporter.has_reached(config.target_return):
            return f"Reached the target return of {config.target_return:g}"
        return None

    def evaluate() -> None:
        assert setup.evaluation is not None
        reporter.pause(feed.seconds())
        if result := evaluation.evaluate(
            setup.evaluation, trainer.weights(), lambda: stop.signal_name or time_is_up()
        ):
            reporter.add_evaluation(result.scalars)
            trainer.guide.observe_evaluation(result.level_means)
            saver.offer(result.score)

    def learn(batch: Trajectory, episodes: Sequence[Episode]) -> None:
        metrics = trainer.update(batch)
        reporter.add_update(trainer.policy_of(batch), metrics, episodes)
        if line := trainer.guide.observe(trainer.frames, episodes, float(metrics["gradient_norm"])):
            reporter.add_guide_line(line)

    def is_worth_saving() -> bool:
        # Untrained weights are worth nothing, and would stop the user from correcting the
        # command in the same folder. Diverged ones would fail again on every resume.
        return bool(trainer.frames or stop.signal_name) and not trainer.has_diverged

    with StopRequest() as stop, Profiler(folder.path, config.profile) as profiler:
        try:
            with feed:
                while not (reason := reason_to_stop()):
                    if delivery := feed.get():
                        learn(*delivery)
                        profiler.count_update()
                        if evaluations.passed(trainer.frames):
                            evaluate()
                    reporter.poll(feed.seconds())
                    saver.poll()
                    if time.monotonic() - drawn >= _CURVE_SECONDS:
                        _draw_curve(setup)
                        drawn = time.monotonic()
            reporter.finish(feed.seconds())
        except BaseException:
            try:
                if is_worth_saving():
                    saver.save()
                    _draw_curve(setup)
            except Exception as error:  # It must not hide the first cause.
                logger.warning("The last weights could not be saved: %s", error)
            raise
        if is_worth_saving():
            saver.save()
        logger.info("%s at %s frames. Saved in %s.", reason, f"{trainer.frames:,}", config.logdir)
        _draw_curve(setup)
    seconds = reporter.progress().seconds
    return Result(folder.path, trainer.frames, seconds, reporter.returns.mean(), reason)


def _draw_curve(setup: Setup) -> None:
    try:
        curves.draw([setup.folder], setup.folder.path / "curve.png")
    except UserError as error:  # A picture is no reason to stop training.
        logger.warning("The learning curve is not drawn: %s", error)
    # A figure is megabytes of cycles, and training allocates too little to set off a collection.
    gc.collect()
