"""Trains with the flags of `impala.train`, and shows whether memory and open files stay flat.

Pass an absolute --logdir. Exits with 1 if either grows between the second and the last quarter of
the run; the first quarter is left for buffers to fill.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from peer_trainers.process_tree import Command, ProcessTree, launch

_SAMPLE_SECONDS = 5.0
_ALLOWED_GROWTH = 1.02


def count_open_files(tree: ProcessTree) -> int:
    total = 0
    for process in tree.members():
        with contextlib.suppress(psutil.Error):
            total += process.num_fds()
    return total


def main() -> int:
    samples = []
    command = Command([sys.executable, "-m", "impala.train", *sys.argv[1:]])
    try:
        with tempfile.TemporaryDirectory() as folder, launch(command, Path(folder, "log")) as tree:
            while tree.watch(_SAMPLE_SECONDS):
                seconds = time.time() - tree.launched
                samples.append((seconds, tree.own_megabytes(), count_open_files(tree)))
    finally:
        # A run that is stopped, or dies of a leak, has samples worth seeing too.
        is_flat = report(samples)
    return int(not is_flat)


def report(samples: list[tuple[float, float, int]]) -> bool:
    """Prints the quarters, and returns whether they are flat."""
    if len(samples) < 4:
        print("The run was too short to divide into quarters.")
        return False
    print("| Minutes | Median MB, without libraries | Median open files |\n|---|---|---|")
    medians = []
    for quarter in np.array_split(samples, 4):
        seconds, *figures = quarter.T
        medians.append(np.array([statistics.median(values) for values in figures]))
        megabytes, files = medians[-1]
        print(
            f"| {seconds[0] / 60:.0f} to {seconds[-1] / 60:.0f} | {megabytes:,.0f} | {files:.0f} |"
        )
    return bool((medians[3] <= _ALLOWED_GROWTH * medians[1]).all())


if __name__ == "__main__":
    sys.exit(main())
