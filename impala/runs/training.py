"""The life of a training run: start, update until told to stop, save."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from impala.environments.plan import Seeds, training_plans
from impala.environments.pool import EnvironmentPool
from impala.errors import UserError
from impala.runs import checkpoints, hardware
from impala.runs.checkpoints import DEFAULT_POLICY, Checkpoint, Progress
from impala.runs.setup import Setup
from impala.runs.signals import StopRequest

if TYPE_CHECKING:
    from impala.runs.reports import Reporter
    from impala.runs.trainer import Trainer

logger = logging.getLogger("impala")


def run_training(setup: Setup) -> None:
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
            return
        logger.info("Resuming from %s frames.", f"{progress.frames:,}")
        for name, (old, new) in setup.changes.items():
            logger.info("%s changes from %s to %s.", name, old, new)

    seeds = Seeds(config.seed, progress.resumes, is_test=False)
    # Workers build their environments while TensorFlow loads.
    with _claim(setup), training_pool(setup, seeds) as pool:
        device = hardware.start_tensorflow(config)
        from impala.runs.reports import Reporter
        from impala.runs.trainer import Trainer

        state = checkpoint.policies[DEFAULT_POLICY] if checkpoint else None
        trainer = Trainer(pool, config, device, seeds.for_sampling(), state)
        _record_start(setup, pool, device)
        with contextlib.closing(Reporter(setup, pool, trainer, progress)) as reporter:
            _train(setup, trainer, reporter, device)


@contextlib.contextmanager
def _claim(setup: Setup) -> Iterator[None]:
    with setup.folder.claim():
        if checkpoints.newest_first(setup.folder.checkpoints) != setup.checkpoint_files:
            raise UserError(
                f"Another trainer saved in {setup.folder.path} just now. Run the command again."
            )
        yield


def training_pool(setup: Setup, seeds: Seeds) -> EnvironmentPool:
    config, levels = setup.config, setup.levels
    plans = training_plans(config.num_actors, len(levels.names))
    workers = hardware.count_workers(config, levels.family.one_per_process, setup.vectorized)
    return EnvironmentPool(levels, setup.spaces, plans, seeds, workers, config, setup.vectorized)


def _record_start(setup: Setup, pool: EnvironmentPool, device: hardware.Device) -> None:
    config = setup.config
    machine = {
        "cores": hardware.available_cores(),
        "device": device.name.strip("/"),
        "precision": device.precision,
        "onednn": hardware.uses_onednn(),
        "num_workers": len(pool.group),
        "num_threads": hardware.count_threads(config),
        "native_vector_env": setup.vectorized,
    }
    setup.folder.store_settings(config, machine)
    logger.info(
        "Training %s in %s: %d environments in %d workers, %s network%s, %s on %s.",
        config.level_name,
        setup.folder.path,
        config.num_actors,
        len(pool.group),
        config.torso,
        " with an LSTM" if config.core == "lstm" else "",
        device.precision,
        machine["device"],
    )


def _train(setup: Setup, trainer: "Trainer", reporter: "Reporter", device: hardware.Device) -> None:
    from impala.actors.feed import Feed
    from impala.runs.profiling import Profiler

    config = setup.config
    started = last_saved = time.monotonic()

    def save() -> None:
        policies = {DEFAULT_POLICY: trainer.state()}
        checkpoint = Checkpoint(policies, setup.spaces.to_json(), reporter.progress())
        checkpoints.save(setup.folder.checkpoints, checkpoint)

    def reason_to_stop() -> str | None:
        if stop.signal_name:
            return f"Stopped by {stop.signal_name}"
        if trainer.frames >= config.total_environment_frames:
            return "Finished"
        if config.max_seconds is not None and time.monotonic() - started >= config.max_seconds:
            return f"Trained for {config.max_seconds:g} s"
        if config.target_return is not None and reporter.has_reached(config.target_return):
            return f"Reached the target return of {config.target_return:g}"
        return None

    feed = Feed(trainer.actor, device.name, concurrent=not config.debug)
    with StopRequest() as stop, Profiler(setup.folder.path, config.profile) as profiler:
        try:
            with feed:
                while not (reason := reason_to_stop()):
                    if batch := feed.get():
                        reporter.add_update(trainer.update(batch))
                        profiler.count_update()
                    reporter.poll(feed.seconds())
                    if time.monotonic() - last_saved >= config.checkpoint_seconds:
                        save()
                        last_saved = time.monotonic()
            reporter.finish(feed.seconds())
        finally:
            # Untrained weights are worth nothing, and would stop the user from correcting the
            # command in the same folder. Diverged ones would fail again on every resume.
            if (trainer.frames or stop.signal_name) and not trainer.has_diverged:
                save()
        logger.info("%s at %s frames. Saved in %s.", reason, f"{trainer.frames:,}", config.logdir)
