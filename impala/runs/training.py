"""Starts a training run: its actors, its learner and its reports, for `loop.py` to drive."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from impala.environments import atari
from impala.environments.plan import RowPlan, Seeds, training_plans
from impala.environments.pool import EnvironmentPool
from impala.errors import UserError
from impala.result import Result, SummaryCallback
from impala.runs import checkpoints, fleet, hardware, runtime, starts
from impala.runs.checkpoints import Progress
from impala.runs.guides import choose_guide
from impala.runs.setup import Setup
from impala.runs.signals import StopRequest

logger = logging.getLogger("impala")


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
    stop = StopRequest(config.max_seconds)
    guide = choose_guide(setup, seeds.for_sampling(), stop.is_due)
    actors: Any = (
        fleet.open_fleet(setup, progress.resumes, guide.order)
        if fleet.has_fleet(config)
        else training_pool(setup, seeds, guide.order)
    )
    # Workers build their environments while TensorFlow loads.
    with _claim(setup), actors as pool:
        device = runtime.start_tensorflow(config)
        runtime.warn_of_unused_gpu()
        from impala.actors.feed import Feed
        from impala.runs.loop import Loop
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
            result = Loop(setup, trainer, reporter, feed, stop).run()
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
    played = setup.checkpoint.progress.level_steps if setup.checkpoint else ()
    return EnvironmentPool(
        levels,
        setup.spaces,
        plans,
        seeds,
        workers,
        config,
        setup.vectorized,
        setup.seating,
        order,
        played,
    )


def _record_start(setup: Setup, workers: int, device: runtime.Device, frames: int) -> None:
    config = setup.config
    machine = {
        "cores": hardware.available_cores(),
        "device": device.name.strip("/"),
        "precision": device.precision,
        "onednn": runtime.uses_onednn(),
        "num_workers": workers,
        "num_threads": hardware.count_threads(config),
        "native_vector_env": setup.vectorized,
    }
    setup.folder.store_settings(config, machine)
    starts.record(setup.folder, setup.given, frames)
    logger.info(
        "Training %s in %s: %d environments in %s, %s network%s, %s on %s%s.",
        config.level_name,
        setup.folder.path,
        config.num_actors,
        f"{workers} workers" if workers else "a fleet",
        config.torso,
        " with an LSTM" if config.core == "lstm" else "",
        device.precision,
        machine["device"],
        f"; {atari.describe_protocol(config)}" if setup.levels.family is atari.FAMILY else "",
    )
