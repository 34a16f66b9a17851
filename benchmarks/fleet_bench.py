"""Measures actors on Ray, all on this machine.

pong     Steps/s through Ray, beside one process and RLlib's IMPALA, in turns.
scaling  Steps/s with 1 to 8 groups of actors, on an environment that sleeps.
elastic  Doom basic on two nodes, of which one is killed and replaced.

RLlib contacts outside addresses by itself, so it runs only with --guarded, which says that this
command is under a wrapper that confines it.
"""

import argparse
import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from peer_trainers import throughput, trainers, venvs
from peer_trainers.job import Job
from peer_trainers.journal import METRICS, Tail
from peer_trainers.local_cluster import add_node, local_cluster
from peer_trainers.process_tree import BENCHMARKS, RunError
from peer_trainers.results import Record, available_cores
from peer_trainers.trainers import OURS, our_command
from peer_trainers.workloads import WORKLOADS

GROUP_SIZE = 8
PATIENCE_SECONDS = 600


def pong(arguments: argparse.Namespace) -> None:
    flags = trainers.our_variants(WORKLOADS["pong"])[OURS] | {"summary_seconds": 0.001}
    ours = {"One process": flags, "Through Ray": flags | {"ray_address": "local"}}
    speeds: dict[str, list[float]] = {name: [] for name in ours}
    if arguments.guarded:
        venvs.install(arguments.venvs, "rllib")
        speeds["RLlib IMPALA"] = []
    for name in [*speeds] * arguments.turns:
        with tempfile.TemporaryDirectory() as folder:
            if name in ours:
                command = our_command(ours[name] | {"logdir": folder})
            else:
                layout = {"runners": available_cores(), "threads": 1}
                job = Job("pong", folder, 1, available_cores(), False, layout)
                command = trainers.peer_command("rllib", job, arguments.venvs, guarded=True)
            figures = throughput.measure(command, Path(folder), arguments.seconds)
            speeds[name].append(figures["steps_per_second"])
            if name == "Through Ray":
                last = Tail(Path(folder, METRICS)).read()[-1]
    for name, own in speeds.items():
        print(
            f"Pong, {name}: {median(own):,.0f} steps/s ({min(own):,.0f} to {max(own):,.0f}), "
            f"{median(own) / median(speeds['One process']):.2f} of one process"
        )
    print(f"Pong: {describe_traffic(last)}", flush=True)


def describe_traffic(summary: Record) -> str:
    return (
        f"{summary['fleet/bytes_per_step']:,.0f} bytes a step; the learner takes in "
        f"{summary['fleet/intake_steps_per_cpu_second']:,.0f} steps a CPU second"
    )


def start(flags: Record, exits: contextlib.ExitStack) -> subprocess.Popen:
    command = our_command(flags).arguments
    process = exits.enter_context(
        subprocess.Popen(command, cwd=BENCHMARKS, stdout=subprocess.DEVNULL)
    )
    exits.callback(process.terminate)
    return process


def await_summary(learner: subprocess.Popen, log: Tail, groups: int, frames: int = 0) -> Record:
    """Returns the first one from now on with so many groups, and at least so many frames."""
    log.read()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while learner.poll() is None and time.monotonic() < deadline:
        for line in log.read():
            if line["fleet/groups"] == groups and line["frames"] >= frames:
                return line
        time.sleep(0.2)
    raise RunError(f"The learner never had {groups} groups.")


def scaling(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as exits:
        flags = {
            "level_name": "peer_trainers.sleeper:Sleeper-v0",
            "algorithm": "impala",
            "logdir": folder,
            "num_workers": 2,
        }
        flags |= {"num_actors": 8 * GROUP_SIZE, "actors_per_task": GROUP_SIZE}
        flags |= {"batch_size": GROUP_SIZE, "unroll_length": 8, "summary_seconds": 0.001}
        flags |= {"env_kwargs": {"seconds": arguments.sleep}}
        learner, log = start(flags | {"task": 0}, exits), Tail(Path(folder, METRICS))
        speeds: dict[int, float] = {}
        for groups in 1, 2, 4, 8:
            for task in range(groups // 2, groups):
                start(flags | {"job_name": "actor", "task": task}, exits)
            await_summary(learner, log, groups)
            time.sleep(throughput.WARM_UP_SECONDS)
            first = await_summary(learner, log, groups)
            psutil.cpu_percent()
            time.sleep(arguments.seconds)
            last = await_summary(learner, log, groups)
            busy = psutil.cpu_percent()
            speed = (last["steps"] - first["steps"]) / (last["time"] - first["time"])
            speeds[groups] = speed
            share = speed / (groups * speeds[1])
            figures = f"{speed:,.0f} steps/s, {share:.0%} of linear, cores {busy:.0f}% busy"
            print(f"{groups} groups: {figures}", flush=True)


def elastic(_: argparse.Namespace) -> None:
    with local_cluster(1) as cluster, contextlib.ExitStack() as exits:
        folder, doomed = exits.enter_context(tempfile.TemporaryDirectory()), add_node(cluster)
        flags = {"level_name": "doom_basic", "logdir": folder, "ray_address": cluster.address}
        learner = start(flags | {"summary_seconds": 1}, exits)
        log = Tail(Path(folder, METRICS))
        killed = await_summary(learner, log, 2, frames=50_000)["frames"]
        cluster.remove_node(doomed, allow_graceful=False)
        await_summary(learner, log, 1)
        add_node(cluster)
        added = await_summary(learner, log, 2)["frames"]
        if learner.wait():
            raise RunError("The learner failed.")
        start({"logdir": folder, "mode": "test", "test_num_episodes": 100}, exits).wait()
        test = json.loads(Path(folder, "test.json").read_text())
    level = test["levels"]["doom_basic"]
    print(
        f"Doom basic: a node killed at {killed:,} frames and another playing from {added:,}; "
        f"{level['mean']:.1f} ± {level['standard_error']:.1f} after {test['frames']:,}",
        flush=True,
    )


PARTS = {part.__name__: part for part in (pong, scaling, elastic)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seconds", type=float, default=20, help="of each measurement")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--sleep", type=float, default=0.02, help="seconds a step, in scaling")
    parser.add_argument("--guarded", action="store_true")
    parser.add_argument("--venvs", type=Path, default=venvs.default_folder())
    arguments = parser.parse_args()
    for name in arguments.parts:
        PARTS[name](arguments)


if __name__ == "__main__":
    main()
