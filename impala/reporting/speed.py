"""Finds the stage that limits a run's speed, and what could help on this machine."""

import contextlib
import os
import time
from typing import NamedTuple

import psutil

from impala.actors.source import ActorSeconds
from impala.reporting.learning import HIGH_LAG

_FULLY_BUSY = 0.85
_WIDE_LAYER = 256  # Below this, an MLP's time goes into calling its ops, whatever their size.
_FULL_INFERENCE_BATCH = 32  # Beyond this, a step's inference hardly gets cheaper.


class Clocks(NamedTuple):
    """Running totals, in seconds."""

    wall: float
    actor: ActorSeconds
    updating: float
    trainer_cpu: float
    workers_cpu: float
    idle: float  # Of the cores that the run may use, which other programs may be using too.


def read_clocks(actor: ActorSeconds, updating: float) -> Clocks:
    workers_cpu = 0.0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            times = child.cpu_times()
            workers_cpu += times.user + times.system
    return Clocks(
        time.monotonic(), actor, updating, time.process_time(), workers_cpu, idle_seconds()
    )


def idle_seconds() -> float:
    allowed, cores = os.sched_getaffinity(0), enumerate(psutil.cpu_times(percpu=True))
    return sum(times.idle + times.iowait for core, times in cores if core in allowed)


class TimeSplit(NamedTuple):
    shares: dict[str, float]
    busy_cores: float
    idle_cores: float
    bottleneck: str

    def __str__(self) -> str:
        split = ", ".join(f"{stage} {share:.0%}" for stage, share in self.shares.items())
        return f"time: {split}; bottleneck: {self.bottleneck}"


def split_time(before: Clocks, after: Clocks, cores: int) -> TimeSplit:
    """Blames the stage that the actor waits for most or, with every core busy, the costliest."""
    spent = {
        stage: now - getattr(before.actor, stage) for stage, now in after.actor._asdict().items()
    }
    trainer_cpu = after.trainer_cpu - before.trainer_cpu
    workers_cpu = max(0.0, after.workers_cpu - before.workers_cpu)  # A dead one takes its total.
    busy_cores = (trainer_cpu + workers_cpu) / (after.wall - before.wall)
    if busy_cores >= _FULLY_BUSY * cores:
        # Acting and learning share TensorFlow's threads, so how long each ran has to divide them.
        updating = after.updating - before.updating
        learner_cpu = trainer_cpu * updating / (updating + spent["inference"] or 1.0)
        spent = {
            "environments": workers_cpu,
            "inference": trainer_cpu - learner_cpu,
            "learner": learner_cpu,
        }
    total = sum(spent.values()) or 1.0
    shares = {stage: seconds / total for stage, seconds in spent.items()}
    idle_cores = min(cores - busy_cores, (after.idle - before.idle) / (after.wall - before.wall))
    return TimeSplit(shares, busy_cores, idle_cores, max(spent, key=spent.__getitem__))


class SpeedSettings(NamedTuple):
    num_actors: int
    torso: str
    mlp_sizes: tuple[int, ...]
    debug: bool


class Resources(NamedTuple):
    """What the run has on this machine."""

    cores: int
    workers: int  # Those that step environments. A fleet and remote simulators have none here.
    threads: int
    has_gpu: bool


def speed_advice(split: TimeSplit, lag: float, settings: SpeedSettings, has: Resources) -> str:
    """Returns the flags that could relieve the bottleneck without other hardware, or ""."""
    if settings.debug:
        return "leave out --debug"
    has_idle_cores = split.idle_cores > (1 - _FULLY_BUSY) * has.cores
    may_add_actors = has.workers > 0 and lag <= HIGH_LAG
    is_small = settings.torso == "mlp" and max(settings.mlp_sizes, default=0) < _WIDE_LAYER
    options = []
    if split.bottleneck == "environments":
        if has_idle_cores and 0 < has.workers < settings.num_actors:
            options.append("raise --num_workers")
        elif has_idle_cores and may_add_actors:
            options.append("raise --num_actors, and --num_workers with it")
        return "".join(options)
    if split.bottleneck == "inference":
        if may_add_actors and settings.num_actors < _FULL_INFERENCE_BATCH * has.workers:
            options.append("raise --num_actors for larger batches")
    elif has_idle_cores and has.threads < has.cores and not (has.has_gpu or is_small):
        options.append("raise --num_threads")
    if settings.torso == "deep":
        options.append("start a run with --torso=shallow")
    elif settings.torso == "mlp" and not is_small:
        options.append("start a run with smaller --mlp_sizes")
    return ", or ".join(options)
