"""Measures what our own settings cost: other layouts, more environments, and --deterministic.

Each study runs the common work of peers.py, then the same with a few flags changed, in turn.
Needs Linux and an otherwise idle machine.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from peer_trainers import throughput, trainers
from peer_trainers.results import Record
from peer_trainers.workloads import WORKLOADS

# The first entry is what the others are compared with.
STUDIES: dict[str, list[Record]] = {
    "layout": [{}, *({"num_workers": count} for count in (1, 4, 8)), {"num_threads": 2}],
    "growth": [{"num_actors": count, "batch_size": 32} for count in (48, 480)],
    "deterministic": [{}, {"deterministic": "true"}],
}


def measure(workload: str, changes: Record, seconds: float) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        flags = trainers.our_variants(WORKLOADS[workload])[trainers.OURS] | changes
        command = trainers.our_command(flags | {"logdir": folder, "summary_seconds": 1})
        return throughput.measure(command, Path(folder), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--repeats", type=int, default=3, help="runs of each entry")
    parser.add_argument("--seconds", type=float, default=8.0, help="length of a timed window")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.seconds <= 0:
        parser.error("--repeats and --seconds must be above 0")
    entries = STUDIES[arguments.study]
    rounds = [
        [measure(arguments.workload, changes, arguments.seconds) for changes in entries]
        for _ in range(arguments.repeats)
    ]
    first = median(runs[0]["steps_per_second"] for runs in rounds)
    print("| Flags | Steps/s | Range | x the first | Peak PSS, MB | Largest worker's RSS, MB |")
    print("|---|---|---|---|---|---|")
    for changes, runs in zip(entries, zip(*rounds, strict=True), strict=True):
        speeds = [run["steps_per_second"] for run in runs]
        cells = [
            " ".join(f"--{name}={value}" for name, value in changes.items()) or "defaults",
            f"{median(speeds):,.0f}",
            f"{min(speeds):,.0f} to {max(speeds):,.0f}",
            f"{median(speeds) / first:.2f}",
            f"{median(run['peak_megabytes'] for run in runs):,.0f}",
            f"{median(run['worker_megabytes'] for run in runs):,.0f}",
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
