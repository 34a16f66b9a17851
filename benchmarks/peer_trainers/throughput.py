"""Times one run: agent steps trained on a second, once start-up is over."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

from peer_trainers.journal import METRICS, Tail
from peer_trainers.process_tree import Command, launch, resident_megabytes
from peer_trainers.results import Record

# Queues fill while the first update compiles, and the burst that empties them is not a steady rate.
WARM_UP_SECONDS = 3.0
# The longest that a trainer may take to start, or between updates.
PATIENCE_SECONDS = 180.0
_FEWEST_INTERVALS = 3


def window(updates: Sequence[Record], seconds: float) -> tuple[Record, Record] | None:
    """Returns the updates that open and close the window, or None until it is full.

    Both ends are updates, so the window holds a whole number of them, however slow they are.
    """
    warm = [line for line in updates if line["time"] >= updates[0]["time"] + WARM_UP_SECONDS]
    for line in warm[_FEWEST_INTERVALS:]:
        if line["time"] - warm[0]["time"] >= seconds:
            return warm[0], line
    return None


def measure(command: Command, folder: Path, seconds: float) -> Record:
    """Runs a trainer that logs to `folder` until its window is full."""
    tail = Tail(folder / METRICS)
    updates: list[Record] = []
    with launch(command, folder / "output.log") as tree:
        while not (ends := window(updates, seconds)):
            if not tree.watch(0.25):
                raise tree.error("ended before its window was full")
            updates += tail.read()
            if time.time() - (updates[-1]["time"] if updates else tree.launched) > PATIENCE_SECONDS:
                raise tree.error(f"made no update for {PATIENCE_SECONDS:.0f} s")
        tree.weigh()
        workers = [member for member in tree.members() if member.pid != tree.pid]
        largest_worker = max(map(resident_megabytes, workers), default=0.0)
    first, last = ends
    steps, elapsed = last["steps"] - first["steps"], last["time"] - first["time"]
    return {
        "steps_per_second": steps / elapsed,
        "window_steps": steps,
        "window_seconds": elapsed,
        "startup_seconds": updates[0]["time"] - tree.launched,
        "peak_megabytes": tree.peak_megabytes,
        "worker_megabytes": largest_worker,
    }


def measure_limit(command: Command, folder: Path) -> Record:
    """Runs limit.py and returns the JSON line that it prints."""
    log = folder / "output.log"
    with launch(command, log) as tree:
        while tree.watch(0.25):
            if time.time() - tree.launched > PATIENCE_SECONDS:
                raise tree.error(f"took over {PATIENCE_SECONDS:.0f} s")
    for line in reversed(log.read_text(errors="replace").splitlines()):
        if line.startswith("{"):
            return json.loads(line)
    raise tree.error("printed no result")
