"""Where a sweep's jobs run: on this machine's cores, or on those of a Ray cluster."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from impala.config.schema import Config
from impala.distributed import cluster, fleet
from impala.errors import UserError
from impala.runs import machine
from impala.sweeps.jobs import Job, JobProcess, JobResult, first_line, run_on_node
from impala.sweeps.settings import Sweep

logger = logging.getLogger("impala")

_BYTES_FOR_A_RUN = 2**31  # TensorFlow and a few workers take about half of this.


class Runner(NamedTuple):
    submit: Callable[[Job], Future[JobResult]]
    cores: int  # For each job.
    at_once: int


@contextlib.contextmanager
def open_runner(sweep: Sweep, wanted_at_once: int) -> Iterator[Runner]:
    with (_on_ray if sweep.ray_address else _here)(sweep, wanted_at_once) as runner:
        runs, cores = runner.at_once, runner.cores
        logger.info(
            "Sweeping in %s, with up to %s at a time on %s each.",
            sweep.folder,
            f"{runs} run{'s' * (runs > 1)}",
            f"{cores} core{'s' * (cores > 1)}",
        )
        yield runner


def result_of(future: Future[JobResult]) -> JobResult:
    """A job's own failure is in its result. This adds those of its node."""
    if error := future.exception():
        return JobResult(error=first_line(getattr(error, "cause", error)))
    return future.result()


@contextlib.contextmanager
def _here(sweep: Sweep, wanted: int) -> Iterator[Runner]:
    cores, at_once = _share(sweep, [machine.available_cores()], machine.memory_bytes(), wanted)
    processes = [JobProcess() for _ in range(at_once)]
    idle = list(processes)

    def run(job: Job) -> JobResult:
        process = idle.pop()
        try:
            return process.run(job)
        finally:
            idle.append(process)

    with ThreadPoolExecutor(at_once) as threads:
        try:
            yield Runner(lambda job: threads.submit(run, job), cores, at_once)
        finally:
            with ThreadPoolExecutor(at_once) as closing:  # Each takes a moment to save its run.
                closing.map(JobProcess.close, processes)


@contextlib.contextmanager
def _on_ray(sweep: Sweep, wanted: int) -> Iterator[Runner]:
    address = sweep.ray_address
    fleet.check(joining := Config(ray_address=address))
    fleet.require_cluster(joining)
    configs = map(sweep.config_at, [{}, *sweep.single_changes()])
    modules = sorted({path for config in configs for path in fleet.own_modules(config, None)})
    with cluster.connected(address, modules, machine.available_cores()):
        import ray

        nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        if not any(nodes):
            raise UserError(f"No node at {address} has CPUs. Start one with: ray start --address")
        is_private = address == cluster.PRIVATE
        memory = machine.memory_bytes() if is_private else ray.cluster_resources()["memory"]
        cores, at_once = _share(sweep, nodes, memory, wanted)
        # Ray starts a task again if its node is lost, and the run resumes from its checkpoint.
        task = ray.remote(num_cpus=cores)(run_on_node)
        yield Runner(lambda job: task.remote(job).future(), cores, at_once)


def _share(sweep: Sweep, nodes: list[int], memory: float, wanted: int) -> tuple[int, int]:
    """Returns the cores of a run, and how many run at once, for nodes of so many cores."""
    if (cores := sweep.cores_per_run) is None:
        wanted = max(1, min(wanted, int(memory // _BYTES_FOR_A_RUN)))
        fitting = (n for n in range(1, max(nodes) + 1) if sum(c // n for c in nodes) >= wanted)
        cores = max(fitting, default=1)
    elif cores > max(nodes):
        raise UserError(f"--cores_per_run is {cores}, but no machine has more than {max(nodes)}.")
    return cores, sum(node // cores for node in nodes)
