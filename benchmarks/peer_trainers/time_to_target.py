"""Follows one run until its mean return reaches a target or its time is up."""

import collections
import time
from pathlib import Path
from statistics import fmean

from peer_trainers.journal import EPISODES, METRICS, Tail
from peer_trainers.process_tree import Command, launch
from peer_trainers.results import Record

_EPISODES_IN_MEAN = 100
_CURVE_POINTS = 150
_SAVING_SECONDS = 60.0


class Curve:
    """The mean return over the last 100 episodes, until it reaches the target."""

    def __init__(self, target: float) -> None:
        self._target = target
        self._returns: collections.deque[float] = collections.deque(maxlen=_EPISODES_IN_MEAN)
        self.points: list[tuple[float, int, float]] = []  # Trainer's seconds, frames, mean.
        self.reached = False

    def extend(self, episodes: list[Record]) -> None:
        for episode in episodes:
            if self.reached:
                return
            self._returns.append(episode["return"])
            mean = fmean(self._returns)
            self.points.append((episode["seconds"], episode["frames"], mean))
            self.reached = len(self._returns) == _EPISODES_IN_MEAN and mean >= self._target


def measure(
    command: Command, folder: Path, target: float, cap_seconds: float, stops_itself: bool
) -> Record:
    """Runs a trainer that logs to `folder`. Times in the result count from its launch."""
    episodes, curve = Tail(folder / EPISODES), Curve(target)
    with launch(command, folder / "output.log") as tree:
        running = True
        while running and not curve.reached and time.time() - tree.launched < cap_seconds:
            running = tree.watch(0.5)
            curve.extend(episodes.read())
        # Let it write its last checkpoint.
        deadline = time.time() + _SAVING_SECONDS
        while stops_itself and curve.reached and time.time() < deadline and tree.watch(0.25):
            pass
    updates = Tail(folder / METRICS).read()
    if not updates:
        raise tree.error("made no update")
    # A trainer's clock starts after its imports; an update is stamped with both clocks.
    offset = updates[0]["time"] - updates[0]["seconds"] - tree.launched
    points = [(seconds + offset, frames, mean) for seconds, frames, mean in curve.points]
    seconds, frames, mean = points[-1] if points else (cap_seconds, 0, None)
    return {
        "reached": curve.reached and seconds <= cap_seconds,
        "seconds": seconds,
        "frames": frames,
        "mean_return": mean,
        "startup_seconds": updates[0]["time"] - tree.launched,
        "peak_megabytes": tree.peak_megabytes,
        "curve": _thinned(points),
    }


def _thinned(points: list[tuple[float, int, float]]) -> list[Record]:
    """Keeps the last point of each slice of time, since early episodes are far more frequent."""
    slices = {int(_CURVE_POINTS * point[0] / points[-1][0]): point for point in points}
    return [
        {"seconds": round(seconds, 2), "frames": frames, "return": round(mean, 2)}
        for seconds, frames, mean in slices.values()
    ]
