"""Reads what a run has logged, as one value over frames or seconds."""

import collections
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from impala.storage.files import is_own_json

AXES = {"frames": "Frames", "seconds": "Seconds of training"}

_POINTS = 60
_SAMPLE_BYTES, _PIECES = 2**23, 1024


class Series(NamedTuple):
    positions: np.ndarray
    values: np.ndarray

    def bins(self) -> list["Series"]:
        """Splits it into stretches of equal length, and leaves out the empty ones."""
        numbers = (self.positions * (_POINTS / (self.positions.max() or 1))).astype(int)
        starts = np.flatnonzero(np.diff(np.minimum(numbers, _POINTS - 1))) + 1
        return list(map(Series, np.split(self.positions, starts), np.split(self.values, starts)))

    def smoothed(self) -> "Series":
        """Returns the mean of each bin."""
        return Series(*np.array([(x.mean(), y.mean()) for x, y in self.bins()]).T)


def read_episodes(folder: Path, key: str, axis: str, samples: bool = False) -> dict[str, Series]:
    """Returns each level's `return` or `length`. With `samples`, a long log is read in part."""
    pairs = collections.defaultdict(list)
    for line in read_lines(folder / "episodes.jsonl", samples):
        if line.get(key) is not None:
            against = f" against {line['opponent']}" if "opponent" in line else ""
            pairs[line["level"] + against].append((line[axis], line[key]))
    return {level: Series(*np.array(own, float).T) for level, own in pairs.items()}


def read_summaries(folder: Path, axis: str) -> dict[str, Series]:
    """Returns every number in metrics.jsonl, by its key."""
    pairs = collections.defaultdict(list)
    for line in read_lines(folder / "metrics.jsonl"):
        for key, value in line.items():
            if isinstance(value, int | float):
                pairs[key].append((line[axis], value))
    return {key: Series(*np.array(own, float).T) for key, own in pairs.items()}


def read_test(folder: Path) -> dict[str, Series]:
    """Returns each level's mean in the last test, as one point at the checkpoint's frames."""
    if not is_own_json(path := folder / "test.json", "levels"):
        return {}
    test = json.loads(path.read_bytes())
    return {
        name: Series(np.array([test["frames"]], float), np.array([level["mean"]], float))
        for name, level in test["levels"].items()
    }


def read_lines(path: Path, samples: bool = False) -> Iterator[dict[str, Any]]:
    for line in _raw_lines(path, samples) if path.exists() else ():
        with contextlib.suppress(ValueError):  # A crash may have cut it short.
            if isinstance(entry := json.loads(line), dict):
                yield entry


def _raw_lines(path: Path, samples: bool) -> Iterator[bytes]:
    with path.open("rb") as log:
        size = os.fstat(log.fileno()).st_size
        if not samples or size <= _SAMPLE_BYTES:
            yield from log
            return
        for piece in range(_PIECES):
            log.seek(piece * size // _PIECES)
            # The first line may begin before the piece, and the last may end after it.
            yield from log.read(_SAMPLE_BYTES // _PIECES).split(b"\n")[1:-1]
