"""The files that a run appends to: JSON lines, TensorBoard events and the profiler's trace."""

import contextlib
import itertools
import json
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from impala.storage.files import open_for_appending

logger = logging.getLogger("impala")

_EVENT_SUFFIX = ".impala"  # Other programs may have event files in the same folder.
_EVENT_FILES = f"events.out.tfevents.*{_EVENT_SUFFIX}"
_COLUMN_DTYPES = (tf.string, tf.float32, tf.int64)  # Of a scalar's tag, value and frames.
# The first updates build kernels and fill caches.
_FIRST_UPDATE, _LAST_UPDATE = 3, 8


def _cut_back(path: Path, size: int, aside: Path) -> bool:
    """Moves what lies beyond `size` bytes, which describes training that no checkpoint kept."""
    with path.open("a+b") as log:
        if log.tell() <= size:
            return False
        log.seek(size)
        with aside.open("ab") as abandoned:
            shutil.copyfileobj(log, abandoned)
        log.truncate(size)
    return True


class JsonLines:
    """A log of JSON lines. Opening it cuts it back to the size that the checkpoint recorded."""

    def __init__(self, path: Path, sizes: Mapping[str, int]) -> None:
        self._name = path.name
        aside = path.with_suffix(".abandoned")
        if _cut_back(path, sizes.get(path.name, 0), aside):
            logger.warning("Lines of %s that no checkpoint covers move to %s.", path.name, aside)
        self._file = open_for_appending(path)
        self.flush, self.close = self._file.flush, self._file.close

    def write(self, line: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(line).encode() + b"\n")

    def sync(self) -> None:
        self.flush()
        os.fsync(self._file.fileno())

    def sizes(self) -> dict[str, int]:
        """Returns, under the log's name, the bytes that have been flushed."""
        return {self._name: os.fstat(self._file.fileno()).st_size}


def json_number(value: float) -> float | None:
    """JSON has no NaN."""
    return value if math.isfinite(value) else None


class Events:
    """TensorBoard summaries, held until `flush` writes them all in one graph call."""

    def __init__(self, folder: Path, sizes: Mapping[str, int]) -> None:
        self._folder = folder
        for path in sorted(folder.glob(_EVENT_FILES)):
            _cut_back(path, sizes.get(path.name, 0), folder / "events.abandoned")
            if path.name not in sizes:
                path.unlink()
        self._writer = tf.summary.create_file_writer(
            str(folder), max_queue=10_000, filename_suffix=_EVENT_SUFFIX
        )
        self._scalars: list[tuple[str, float, int]] = []
        self._last_steps: dict[str, int] = {}
        # A quick level ends thousands of episodes a second, too many for one eager call each.
        self._write = tf.function(self._write_scalars, autograph=False).get_concrete_function(
            *(tf.TensorSpec([None], dtype) for dtype in _COLUMN_DTYPES)
        )

    def scalar(self, tag: str, value: float, frames: int) -> None:
        self._scalars.append((tag, value, frames))

    def point(self, tag: str, value: float, frames: int) -> None:
        """Adds a scalar at `frames` or just after. TensorBoard keeps only one for each step."""
        self._last_steps[tag] = step = max(frames, self._last_steps.get(tag, -1) + 1)
        self.scalar(tag, value, step)

    def histogram(self, tag: str, counts: np.ndarray, frames: int) -> None:
        """Writes how often each of 0, 1, 2, ... occurred."""
        centres = np.arange(len(counts))
        self.buckets(tag, np.stack([centres - 0.5, centres + 0.5, counts], axis=1), frames)

    def flush(self) -> None:
        if self._scalars:
            self._write(*map(tf.constant, zip(*self._scalars, strict=True), _COLUMN_DTYPES))
            self._scalars.clear()
        self._writer.flush()

    def sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self._folder.glob(_EVENT_FILES)}

    def close(self) -> None:
        self.flush()
        self._writer.close()

    def buckets(self, tag: str, buckets: Any, frames: int) -> None:
        """Writes a histogram from rows of (left edge, right edge, count)."""
        with self._writer.as_default():
            tf.summary.write(tag, np.asarray(buckets, float), frames, _metadata("histograms"))

    def _write_scalars(self, tags: tf.Tensor, values: tf.Tensor, frames: tf.Tensor) -> None:
        def write(index: tf.Tensor) -> list[tf.Tensor]:
            tf.summary.write(tags[index], values[index], frames[index], _metadata("scalars"))
            return [index + 1]

        with self._writer.as_default():
            tf.while_loop(lambda index: index < tf.size(tags), write, [0])


def _metadata(plugin: str) -> bytes:
    metadata = tf.compat.v1.SummaryMetadata()
    metadata.plugin_data.plugin_name = plugin
    return metadata.SerializeToString()


@contextlib.contextmanager
def profiling(folder: Path, enabled: bool) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each update. If `enabled`, a few updates are traced."""
    updates = itertools.count(1)

    def count_update() -> None:
        if (update := next(updates)) == _FIRST_UPDATE and enabled:
            tf.profiler.experimental.start(str(folder))
            trace.callback(logger.info, "Wrote a trace to %s.", folder / "plugins" / "profile")
            trace.callback(tf.profiler.experimental.stop)
        elif update == _LAST_UPDATE:
            trace.close()

    with contextlib.ExitStack() as trace:
        yield count_update
