"""Measures training speed beside other trainers, on the same work.

Installs the peers, finds each one's best layout of workers and threads, then runs all trainers in
turn. Results are saved after every run. A later call reuses the layouts and, without --resume,
replaces the rows that it measures again. Needs Linux and an otherwise idle machine.
"""

import argparse
import datetime
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from peer_trainers import results, throughput, trainers, venvs
from peer_trainers.job import Job
from peer_trainers.process_tree import BENCHMARKS, CHECKOUT, RunError
from peer_trainers.results import Record
from peer_trainers.tables import speed_tables
from peer_trainers.workloads import WORKLOADS

PEERS = [name for name in trainers.PEERS if name != "sb3-ppo"]
OUR_ENTRIES = [name for name in trainers.LABELS if name not in trainers.PEERS]
# What keeps oneDNN, PyTorch's own kernels, MKL, XLA and NumPy to AVX2.
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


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
    add("--layouts", type=int, default=3, help="the most that a peer's sweep tries")
    add(
        "--closest",
        type=float,
        default=0.0,
        help="repeat only peers this share of the best's speed",
    )
    add("--avx2", action="store_true", help="keep everybody to AVX2, in tables of their own")
    add("--resume", action="store_true", help="keep the saved runs, and make the missing ones")
    add("--stop_after", type=float, metavar="SECONDS", help="start no run after this long")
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
    if arguments.layouts < 1 or not 0 <= arguments.closest <= 1:
        parser.error("--layouts must be at least 1, and --closest between 0 and 1")
    # Runs start in a scratch directory, where a relative path would mean nothing.
    if arguments.ray_wrapper and "/" in arguments.ray_wrapper[0]:
        arguments.ray_wrapper[0] = str(Path(arguments.ray_wrapper[0]).absolute())
    return arguments


def has_bfloat16(arguments: argparse.Namespace) -> bool:
    return results.setup()["bfloat16"] and not arguments.avx2


def run_once(
    arguments: argparse.Namespace, workload: str, trainer: str, layout: Record, seed: int
) -> Record:
    """Returns a run's figures, or its `error`. Seed 0 is the sweep's."""
    seconds = arguments.seconds if seed else arguments.sweep_seconds
    variants = trainers.our_variants(WORKLOADS[workload], has_bfloat16(arguments))
    limits = trainers.limits(WORKLOADS[workload], has_bfloat16(arguments))
    with tempfile.TemporaryDirectory() as folder:
        try:
            if trainer in limits:
                flags = limits[trainer] | {"logdir": f"{folder}/run"}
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
    label, table = f"run {seed}" if seed else f"sweep {layout}", table_of(arguments, workload)
    print(f"{table}, {trainer}, {label}: {outcome}", flush=True)
    return {"workload": table, "trainer": trainer, "layout": layout, "seed": seed, **figures}


def table_of(arguments: argparse.Namespace, workload: str) -> str:
    return f"{workload}, AVX2" if arguments.avx2 else workload


def speed(run: Record) -> float:
    return run.get("steps_per_second", 0.0)


def closest(fastest: dict[str, Record], share: float) -> list[str]:
    """Returns the peers that reach `share` of the best speed on their kind of simulator."""
    best: dict[bool, float] = {}
    for peer, run in fastest.items():
        kind = trainers.PEERS[peer].on_envpool
        best[kind] = max(best.get(kind, 0.0), speed(run))
    return [
        peer
        for peer, run in fastest.items()
        if speed(run) >= share * best[trainers.PEERS[peer].on_envpool]
    ]


def sweep(
    arguments: argparse.Namespace, sweeps: Record, workload: str, peer: str
) -> Iterator[None]:
    """Tries the layouts that have no figure yet, and yields after each."""
    known = [] if arguments.sweep_again else sweeps.get(peer, [])
    tried = sweeps[peer] = [run for run in known if "error" not in run]
    layouts = trainers.candidates(peer, WORKLOADS[workload], results.available_cores())
    for layout in layouts[: arguments.layouts]:
        if layout not in [run["layout"] for run in tried]:
            tried.append(run_once(arguments, workload, peer, layout, seed=0))
            yield


def measure(
    arguments: argparse.Namespace, saved: Record, workload: str, began: str
) -> Iterator[None]:
    """Adds a workload's runs to `saved`, and yields after each."""
    work, table = WORKLOADS[workload], table_of(arguments, workload)
    sweeps = saved.setdefault("sweeps", {}).setdefault(workload, {})
    fastest = {}
    for peer in arguments.peers:
        if work.torso in trainers.PEERS[peer].torsos:
            yield from sweep(arguments, sweeps, workload, peer)
            fastest[peer] = run = max(sweeps[peer], key=speed)
            # A peer that is not repeated keeps its sweep's figure.
            if run["workload"] == table and not any(results.seeds(saved, table, peer)):
                results.add(saved, run)
    ours = trainers.our_variants(work, has_bfloat16(arguments))
    ours |= trainers.limits(work, has_bfloat16(arguments))
    layouts: Record = {name: {} for name in arguments.ours if name in ours}
    layouts |= {peer: fastest[peer]["layout"] for peer in closest(fastest, arguments.closest)}
    # Taking turns spreads any drift in the machine's speed over all trainers.
    for seed in range(1, arguments.repeats + 1):
        for trainer, layout in layouts.items():
            if not (arguments.resume and seed in results.seeds(saved, table, trainer)):
                run = run_once(arguments, workload, trainer, layout, seed)
                results.add(saved, run | {"began": began}, replaces_all=seed == 1)
                yield


def benchmark(arguments: argparse.Namespace) -> Record:
    saved = results.resume(arguments.results)
    if "rllib" in arguments.peers and not arguments.ray_wrapper:
        print("Skipping RLlib: Ray contacts outside addresses unless --ray_wrapper confines it.")
        arguments.peers = [peer for peer in arguments.peers if peer != "rllib"]
    for peer in arguments.peers:
        venvs.install(arguments.venvs, trainers.PEERS[peer].package)
    if arguments.avx2:
        os.environ.update(AVX2)
    started = time.monotonic()
    began = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    for workload in arguments.workloads:
        for _ in measure(arguments, saved, workload, began):
            results.save(arguments.results, saved)
            if arguments.stop_after and time.monotonic() - started > arguments.stop_after:
                print("Out of time. The same command with --resume goes on from here.")
                return saved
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
