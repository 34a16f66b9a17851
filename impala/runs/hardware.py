"""Sizes a run to its machine."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from impala.config import Config

_EFFICIENT_INFERENCE_BATCH = 12


def available_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """Returns the cores that affinity and any container quota really allow."""
    cores = len(os.sched_getaffinity(0))
    for quota, period in _cpu_quotas(cgroups, membership):
        if quota not in ("max", "-1"):
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _cpu_quotas(cgroups: Path, membership: Path) -> Iterator[list[str]]:
    """Yields (quota, period) for our control groups and those above them, of version 1 or 2."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError):
                paths = (cgroups / controllers / folder / file for file in files)
                yield " ".join(path.read_text() for path in paths).split()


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


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cpu_has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
