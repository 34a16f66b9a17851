"""Measures training speed beside Sample Factory, Stable-Baselines3 and RLlib, on the same work.

Installs the peers, finds each one's best layout of workers and threads, then runs all trainers in
turn. Results are saved after every run. A later call reuses the layouts and replaces the rows that
it measures again. Needs Linux and an otherwise idle machine.
"""

import argparse
import datetime
import shlex
import sys
import tempfile
from pathlib import Path

from peer_trainers import results, throughput, trainers, venvs
from peer_trainers.job import Job
from peer_trainers.process_tree import BENCHMARKS, CHECKOUT, RunError
from peer_trainers.results import Record
from peer_trainers.tables import speed_tables
from peer_trainers.workloads import WORKLOADS

PEERS = ["sf-async", "sf-serial", "sb3-a2c", "rllib"]
OUR_ENTRIES = [trainers.OURS, "impala-float32", "impala-native", "limit"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    wrapper = CHECKOUT.parent / "shared" / "tools" / "loopback"
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="what to train")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="peers to run; may be empty")
    add("--ours", nargs="*", choices=OUR_ENTRIES, default=OUR_ENTRIES, help="likewise, our rows")
    add("--repeats", type=int, default=3, help="runs of each trainer; 0 only sweeps")
    add("--seconds", type=float, default=12.0, help="length of a timed window")
    add("--sweep_seconds", type=float, default=6.0, help="the same in the sweep")
    add("--sweep_again", action="store_true", help="forget the saved layouts of these peers")
    add("--venvs", type=Path, default=venvs.default_folder(), help="where peers are installed")
    add("--results", type=Path, default=Path("build/peers.json"), help="gets a .md beside it")
    add("--report", action="store_true", help="only print the tables of --results")
    add(
        "--ray_wrapper",
        metavar="COMMAND",
        type=shlex.split,
        default=shlex.quote(str(wrapper)) if wrapper.exists() else "",
        help="runs its arguments confined to this machine; RLlib is skipped without one",
    )
    arguments = parser.parse_args()
    if min(arguments.seconds, arguments.sweep_seconds) <= 0 or arguments.repeats < 0:
        parser.error("windows must be longer than 0 s, and --repeats cannot be negative")
    # Runs start in a scratch directory, where a relative path would mean nothing.
    if arguments.ray_wrapper and "/" in arguments.ray_wrapper[0]:
        arguments.ray_wrapper[0] = str(Path(arguments.ray_wrapper[0]).absolute())
    return arguments


def run_once(
    arguments: argparse.Namespace, workload: str, trainer: str, layout: Record, seed: int
) -> Record:
    """Returns a run's figures, or its `error`. Seed 0 is the sweep's."""
    seconds = arguments.seconds if seed else arguments.sweep_seconds
    variants = trainers.our_variants(WORKLOADS[workload])
    with tempfile.TemporaryDirectory() as folder:
        try:
            if trainer == "limit":
                flags = variants[trainers.OURS] | {"logdir": f"{folder}/run"}
                command = trainers.our_command(flags, [str(BENCHMARKS / "limit.py")])
                figures = throughput.measure_limit(command, Path(folder))
            else:
                if trainer in variants:
                    flags = {"logdir": folder, "seed": seed, "summary_seconds": 1}
                    flags["max_seconds"] = seconds + throughput.PATIENCE_SECONDS
                    command = trainers.our_command(variants[trainer] | flags)
                else:
                    job = Job(workload, folder, seed, results.available_cores(), False, layout)
                    command = trainers.peer_command(
                        trainer, job, arguments.venvs, arguments.ray_wrapper
                    )
                figures = throughput.measure(command, Path(folder), seconds)
            outcome = f"{figures['steps_per_second']:,.0f} steps/s"
        except (RunError, OSError) as error:
            figures, outcome = {"error": str(error)}, str(error)
    label = f"run {seed}" if seed else f"sweep {layout}"
    print(f"{workload}, {trainer}, {label}: {outcome}", flush=True)
    return {"workload": workload, "trainer": trainer, "layout": layout, **figures}


def best_layout(arguments: argparse.Namespace, saved: Record, workload: str, peer: str) -> Record:
    """Tries the layouts that have no figure yet, and returns the fastest."""
    sweeps = saved.setdefault("sweeps", {}).setdefault(workload, {})
    known = [] if arguments.sweep_again else sweeps.get(peer, [])
    tried = sweeps[peer] = [run for run in known if "error" not in run]
    for layout in trainers.candidates(peer, WORKLOADS[workload], results.available_cores()):
        if layout not in [run["layout"] for run in tried]:
            tried.append(run_once(arguments, workload, peer, layout, seed=0))
            results.save(arguments.results, saved)
    return max(tried, key=lambda run: run.get("steps_per_second", 0))["layout"]


def benchmark(arguments: argparse.Namespace) -> Record:
    saved = results.resume(arguments.results)
    peers = list(arguments.peers)
    if "rllib" in peers and not arguments.ray_wrapper:
        print("Skipping RLlib: Ray contacts outside addresses unless --ray_wrapper confines it.")
        peers.remove("rllib")
    for peer in peers:
        venvs.install(arguments.venvs, trainers.PEERS[peer].package)
    results.save(arguments.results, saved)
    began = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    for workload in arguments.workloads:
        available = [*trainers.our_variants(WORKLOADS[workload]), "limit"]
        layouts: Record = {name: {} for name in arguments.ours if name in available}
        layouts |= {peer: best_layout(arguments, saved, workload, peer) for peer in peers}
        # Taking turns spreads any drift in the machine's speed over all trainers.
        for seed in range(1, arguments.repeats + 1):
            for trainer, layout in layouts.items():
                run = run_once(arguments, workload, trainer, layout, seed)
                results.add(saved, run | {"began": began, "seed": seed}, replaces_all=seed == 1)
                results.save(arguments.results, saved)
    return saved


def main() -> int:
    arguments = parse_arguments()
    saved = results.load(arguments.results) if arguments.report else benchmark(arguments)
    tables = speed_tables(saved)
    arguments.results.with_suffix(".md").write_text(tables)
    print(f"\n{tables}", end="")
    return int(any("error" in run for run in saved["runs"]))


if __name__ == "__main__":
    sys.exit(main())
