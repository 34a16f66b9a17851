"""Measures wall time and frames to a target return, start-up included, or a preset's score.

We run with no tuning flags and the peers with their published settings, which are cited in
peer_trainers/drivers. Results are saved after every run, and a later call replaces only the
runs that it repeats. Needs Linux and an otherwise idle machine.
"""

import argparse
import contextlib
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from peer_trainers import results, scored, time_to_target, trainers, venvs
from peer_trainers.classic import CLASSIC
from peer_trainers.job import Job
from peer_trainers.plot import draw
from peer_trainers.process_tree import Command, RunError
from peer_trainers.results import Record
from peer_trainers.scored import SCORED, SUITE_TASKS, ZOO, ZOO_PEERS
from peer_trainers.tables import learning_table, peer_cap, scores_table, suite_table
from peer_trainers.trainers import OURS
from peer_trainers.workloads import WORKLOADS


class Task(NamedTuple):
    target: float  # Mean raw return over the last 100 episodes.
    cap_seconds: float
    peers: tuple[str, ...]  # Those with published settings for it.


TASKS = {
    "cartpole": Task(475, 120, ("sb3-ppo", "sb3-a2c", "sf-async", "sf-serial")),
    "doom": Task(70, 360, ("sb3-ppo", "sf-async", "sf-serial")),
    "pong": Task(18, 6 * 3600, ()),
}
# These are compared by their return when the time is up.
SCENARIOS = {
    f"doom_{name}": Task(math.inf, 1200, ("sf-async", "sf-serial"))
    for name in ("defend_the_center", "health_gathering", "take_cover")
}
TIMED = TASKS | SCENARIOS
SCORED_CAP_SECONDS = 3600
TRAINERS = [OURS, *TASKS["cartpole"].peers, *ZOO_PEERS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    caps = ", ".join(f"{name} {task.cap_seconds}" for name, task in TIMED.items())
    caps += f", and {SCORED_CAP_SECONDS} for the others that train"
    tasks = ["suite", *TIMED, *SCORED, *CLASSIC]
    add("--tasks", nargs="+", choices=tasks, default=["cartpole", "doom"], help="what to learn")
    add("--trainers", nargs="+", choices=TRAINERS, default=TRAINERS, help="who learns it")
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], help="a run for each")
    add("--cap_seconds", type=float, help=f"time limit of a run, in place of {caps}")
    add("--patience", type=float, help="on the suite, stop a peer at this many times our time")
    add("--venvs", type=Path, default=venvs.default_folder(), help="where peers are installed")
    add("--keep", type=Path, metavar="DIR", help="keep the run folders here")
    add("--results", type=Path, default=Path("build/learning.json"), help="gets a .md beside it")
    add("--plot", type=Path, help="where to draw, if not beside --results")
    add("--follow", action="store_true", help="train on past a target, to look for a collapse")
    add("--go_on", action="store_true", help="skip the runs that --results already has")
    add("--report", action="store_true", help="only redraw the plot and table of --results")
    arguments = parser.parse_args()
    for name in ("cap_seconds", "patience"):
        if (value := getattr(arguments, name)) is not None and value <= 0:
            parser.error(f"--{name} must be above 0")
    groups = (SUITE_TASKS if name == "suite" else [name] for name in arguments.tasks)
    arguments.tasks = [name for group in groups for name in group]
    return arguments


def run_folder(keep: Path | None, prefix: str) -> contextlib.AbstractContextManager[str]:
    """Always a new folder: in an old one, a trainer would resume."""
    if keep is None:
        return tempfile.TemporaryDirectory()
    keep.mkdir(parents=True, exist_ok=True)
    return contextlib.nullcontext(tempfile.mkdtemp(prefix=prefix, dir=keep.absolute()))


def command_for(name: str, trainer: str, folder: str, seed: int, venv_folder: Path) -> Command:
    work = "doom" if name in SCENARIOS else name
    if trainer != OURS:
        cores = results.available_cores()
        # On a small MLP, handing work to other threads costs more than the work.
        threads = cores if WORKLOADS[work].frame or trainer.startswith("sf") else 1
        options = {"threads": threads} | ({"level": name} if name in SCENARIOS else {})
        job = Job(work, folder, seed, cores, True, options)
        return trainers.peer_command(trainer, job, venv_folder)
    flags = {"level_name": name, "logdir": folder, "seed": seed}
    if name in TASKS:
        flags |= {"level_name": WORKLOADS[name].level, "target_return": TASKS[name].target}
        # The peers step single environments too, and play Atari without sticky actions.
        flags |= {"native_vector_env": "false", "sticky_actions": 0}
    if name == "pong":
        flags["total_environment_frames"] = 1.2e7  # The learning rate falls over these.
    if name in ("cartpole", "pong"):
        flags["algorithm"] = "impala"  # The scored tasks measure the default recipes.
    return trainers.our_command(flags)


def run_once(arguments: argparse.Namespace, name: str, trainer: str, seed: int) -> Record:
    """Returns a run's figures, or its `error`."""
    target, cap = TIMED[name].target, arguments.cap_seconds or TIMED[name].cap_seconds
    with run_folder(arguments.keep, f"{name}-{trainer}-{seed}-") as folder:
        command = command_for(name, trainer, folder, seed, arguments.venvs)
        try:
            figures = time_to_target.measure(command, Path(folder), target, cap, trainer == OURS)
            if name in SCENARIOS and figures["frames"]:
                figures["scores"] = {"last 100 in training": figures["mean_return"]}
            outcome = "{mean_return} at {seconds:.0f} s, {frames:,} frames".format(**figures)
        except (RunError, OSError) as error:
            figures, outcome = {"error": str(error)}, str(error)
    print(f"{name}, {trainer}, seed {seed}: {outcome}", flush=True)
    identity = {"workload": name, "trainer": trainer, "seed": seed}
    shown = "the peer's" if name in SCENARIOS else target
    return identity | {"target": shown, "cap_seconds": cap} | figures


def score_once(
    arguments: argparse.Namespace, name: str, trainer: str, seed: int, saved: Record
) -> Record:
    cap = arguments.cap_seconds or SCORED_CAP_SECONDS
    if arguments.patience and trainer != OURS and name in SUITE_TASKS:
        cap = min(cap, peer_cap(saved, name, trainer, arguments.patience))
    with run_folder(arguments.keep, f"{name.replace('/', '-')}-{seed}-") as folder:
        try:
            run = Path(folder), seed, cap
            if trainer == OURS:
                figures = scored.measure(SCORED[name], *run, arguments.follow)
            else:
                figures = scored.measure_peer(SCORED[name], trainer, *run, arguments.venvs)
        except RunError as error:
            figures = {"error": str(error)}
    print(f"{name}, {trainer}, seed {seed}: {figures}", flush=True)
    identity = {"workload": name, "trainer": trainer, "seed": seed}
    return identity | {"target": SCORED[name].target, "cap_seconds": cap} | figures


def play_once(name: str, trainer: str, seed: int) -> Record:
    started = time.monotonic()
    frames, scores = CLASSIC[name].run(seed)
    figures = {"seconds": time.monotonic() - started, "frames": frames, "scores": scores}
    print(f"{name}, seed {seed}: {figures}", flush=True)
    identity = {"workload": name, "trainer": trainer, "seed": seed}
    return identity | {"target": CLASSIC[name].target} | figures


def benchmark(arguments: argparse.Namespace) -> Record:
    saved = results.resume(arguments.results)
    plan = [
        (name, trainer, seed)
        for name in arguments.tasks
        for seed in arguments.seeds
        for trainer in arguments.trainers
        if trainer == OURS or (name not in CLASSIC and trainer in (TIMED | SCORED)[name].peers)
    ]
    if arguments.go_on:
        done = [(r["workload"], r["trainer"], r["seed"]) for r in saved["runs"] if "error" not in r]
        plan = [run for run in plan if run not in done]
    for peer in sorted({trainer for _, trainer, _ in plan} - {OURS}):
        venvs.install(arguments.venvs, ZOO if peer in ZOO_PEERS else trainers.PEERS[peer].package)
    for name, trainer, seed in plan:
        if name in SCORED:
            run = score_once(arguments, name, trainer, seed, saved)
        elif name in CLASSIC:
            run = play_once(name, trainer, seed)
        else:
            run = run_once(arguments, name, trainer, seed)
        results.add(saved, run)
        results.save(arguments.results, saved)
    return saved


def main() -> int:
    arguments = parse_arguments()
    saved = results.load(arguments.results) if arguments.report else benchmark(arguments)
    if not saved["runs"]:
        sys.exit("None of these trainers has published settings for these tasks.")
    timed, tested, suite = (
        saved | {"runs": [run for run in saved["runs"] if run["workload"] in names]}
        for names in (TASKS, {*SCENARIOS, *SCORED, *CLASSIC}, SUITE_TASKS)
    )
    parts = (learning_table, timed), (scores_table, tested), (suite_table, suite)
    table = "\n".join(tabulate(part) for tabulate, part in parts if part["runs"])
    arguments.results.with_suffix(".md").write_text(table)
    print(f"\n{table}", end="")
    if timed["runs"]:
        draw(timed, arguments.plot or arguments.results.with_suffix(".png"))
    return int(any("error" in run for run in saved["runs"]))


if __name__ == "__main__":
    sys.exit(main())
