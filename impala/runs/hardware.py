"""Sizes a run to its machine."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from impala.config import Config

_EFFICIENT_INFERENCE_BATCH = 12
_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def available_cores(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """Returns the cores that affinity and any container quota really allow."""
    cores = len(os.sched_getaffinity(0))
    files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]
    for quota, period in _limits(cgroups, membership, *files):
        cores = min(cores, math.ceil(quota / period))
    return cores


def memory_bytes(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """Returns the machine's memory, or less if a container or a job is limited to less."""
    limits = _limits(cgroups, membership, ["memory.limit_in_bytes"], ["memory.max"])
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(n for (n,) in limits)])


def _limits(
    cgroups: Path, membership: Path, version_1: list[str], version_2: list[str]
) -> Iterator[list[int]]:
    """Yields the numbers in these files, for our control groups and those above them."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        group, files = Path(name.lstrip("/")), version_1 if controllers else version_2
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError):
                paths = (cgroups / controllers / folder / file for file in files)
                words = " ".join(path.read_text() for path in paths).split()
                if words[0] not in ("max", "-1"):
                    yield list(map(int, words))


def _cores_to_plan_for(config: Config) -> int:
    """Where results must repeat, the layout cannot follow the machine."""
    if config.mode == "test":
        return 4
    return 2 if config.deterministic else available_cores()


def count_workers(config: Config, one_per_process: bool, vectorized: bool = False) -> int:
    if one_per_process:
        return config.num_actors
    if config.num_workers:
        return config.num_workers
    if vectorized:
        return 1  # Its steps are so cheap that all that counts is one large inference batch.
    # Two at least, so that one steps while the other's actions are inferred.
    workers = max(2, _cores_to_plan_for(config))
    if config.torso == "mlp":
        return workers
    # Spare ones keep every core busy during a slow inference, and pay if its batches stay large.
    return min(2 * workers, max(workers, config.num_actors // _EFFICIENT_INFERENCE_BATCH))


def count_threads(config: Config) -> int:
    cores = 2 if config.deterministic else available_cores()
    # The deep network's update takes most of the time, and must be able to use every core. With
    # the others, acting and learning already fill a core each, and threads would only contend.
    return config.num_threads or (cores if config.torso == "deep" else max(1, cores // 2))


def has_gpu_device() -> bool:
    """A guess, for the time before TensorFlow is imported."""
    return any(Path("/dev").glob("nvidia[0-9]*"))


def cpu_has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
