"""Measures what it costs to record episodes, and to rebuild them when a run resumes.

Whole runs vary by more than recording costs. So a pool that records and one that does not take
turns in this process, and their difference is set against a real run's CPU time for a step.
Needs Linux and an otherwise idle machine.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np
from peer_trainers.results import Record, available_cores
from peer_trainers.trainers import our_command

from impala import Config, launch
from impala.environments.families import preset
from impala.runs import setup
from impala.specs.spaces import parts_of
from impala.workers.hosts import SerialHost
from impala.workers.plan import Seeds, training_plans
from impala.workers.pool import EnvironmentPool

LEVELS = "ALE/Pong-v5", "doom_basic", "Hopper-v5", "LunarLander-v3", "CartPole-v1"
_ROUNDS_IN_A_TURN = 10
_ATARI_ALGORITHM = "impala"  # Its steps are cheaper than the default's, so recording shows more.


def run(flags: Record) -> list[Record]:
    """Returns the summaries, with their times counted from the launch."""
    launched = time.time()
    subprocess.run(our_command(flags).arguments, check=True, capture_output=True)
    lines = map(json.loads, Path(flags["logdir"], "metrics.jsonl").read_text().splitlines())
    return [line | {"time": line["time"] - launched} for line in lines if line["time"] > launched]


def play_turn(pool: EnvironmentPool, actions: np.ndarray) -> float:
    started = time.perf_counter()
    for action in actions:
        pool.review(steps := pool.receive(1, timeout=60, in_order=True))
        pool.send(steps.workers, [action[None]])
    pool.episodes.clear()
    return time.perf_counter() - started


def added_seconds(level: str, deterministic: bool, seconds: float) -> float:
    """Returns what recording adds to a step, in one of two workers."""
    given = Config(level_name=level, debug=True, num_workers=1, deterministic=deterministic)
    config = given.replace(native_vector_env=False).over(preset(level))
    own, rows = launch.setup_for(config).probe(config, None, None), config.num_actors // 2
    arguments = training_plans(rows, 1), Seeds(1, 0, is_test=False)
    with mock.patch.object(setup, "RecordingPool", lambda *x: EnvironmentPool(SerialHost, *x[:-1])):
        plain = own.new_pool(*arguments)
    (part,) = parts_of(plain.layouts[0].spaces.action)
    with plain, own.new_pool(*arguments) as recording:
        spent, turns = dict.fromkeys((plain, recording), 0.0), 0
        for pool in spent:
            pool.begin([0])
        while sum(spent.values()) < seconds:
            drawn = [[part.space.sample() for _ in range(rows)] for _ in range(_ROUNDS_IN_A_TURN)]
            turns += 1
            for pool in list(spent)[:: 1 if turns % 2 else -1]:
                spent[pool] += play_turn(pool, np.array(drawn))
    return (spent[recording] - spent[plain]) / (turns * _ROUNDS_IN_A_TURN * rows)


def step_seconds(level: str, seconds: float) -> float:
    """Returns the time of all cores for one step of training."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {"level_name": level, "logdir": folder, "native_vector_env": "false"}
        if level.startswith("ALE/"):
            flags["algorithm"] = _ATARI_ALGORITHM
        summaries = run(flags | {"max_seconds": seconds, "summary_seconds": 1})
    return available_cores() / median(line["steps_per_second"] for line in summaries)


def resume_seconds(steps: int) -> tuple[float, float]:
    """Times Pong to 5,000 frames after a resume, with and without episodes of so many steps."""
    with tempfile.TemporaryDirectory() as folder:
        config = Config().over(preset("ALE/Pong-v5", _ATARI_ALGORITHM))
        frames = steps * config.num_actors * config.num_action_repeats
        first = Path(folder, "first")
        flags = {"level_name": "ALE/Pong-v5", "deterministic": "true", "stop_at_frames": frames}
        run(flags | {"logdir": first, "algorithm": _ATARI_ALGORITHM})
        times: dict[bool, list[float]] = {True: [], False: []}
        for number, rebuilds in enumerate([True, False] * 2):
            ignored = None if rebuilds else shutil.ignore_patterns("resume")
            copy = shutil.copytree(first, Path(folder, str(number)), ignore=ignored)
            # Waiting batches need no worker, so the run must train on more than those.
            times[rebuilds].append(
                run({"logdir": copy, "stop_at_frames": frames + 5000})[-1]["time"]
            )
    return median(times[True]), median(times[False])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--levels", nargs="*", default=LEVELS, help="whose steps to time")
    parser.add_argument("--seconds", type=float, default=10.0, help="for each measurement")
    parser.add_argument("--steps", type=int, default=750, help="of each episode; 0 for no resume")
    arguments = parser.parse_args()
    print("| Level | A step of training, µs | Recording adds | With `--deterministic` |")
    print("|---|---|---|---|")
    for level in arguments.levels:
        whole = step_seconds(level, arguments.seconds)
        added = (added_seconds(level, exact, arguments.seconds) for exact in (False, True))
        cells = " | ".join(f"{1e6 * one:.1f} µs, {one / whole:.1%}" for one in added)
        print(f"| `{level}` | {1e6 * whole:,.0f} | {cells} |", flush=True)
    if arguments.steps:
        rebuilt, afresh = resume_seconds(arguments.steps)
        print(f"Resuming Pong took {rebuilt:.1f} s, and {afresh:.1f} s with new episodes.")


if __name__ == "__main__":
    main()
