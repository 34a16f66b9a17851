"""The files that a run appends to: JSON lines and TensorBoard events."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf


class JsonLines:
    """Opens a log at `size` bytes. Lines past that describe training that no checkpoint kept."""

    def __init__(self, path: Path, size: int) -> None:
        self.name = path.name
        self._file = path.open("ab")
        self._file.truncate(min(size, self._file.tell()))

    def write(self, line: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(line).encode() + b"\n")

    def flush(self) -> int:
        """Returns the log's size."""
        self._file.flush()
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()


def json_number(value: float) -> float | None:
    """JSON has no NaN."""
    return value if math.isfinite(value) else None


class Events:
    """TensorBoard summaries, held until `flush` writes them all in one graph call."""

    def __init__(self, folder: Path) -> None:
        self._writer = tf.summary.create_file_writer(str(folder), max_queue=10_000)
        self._scalars: list[tuple[str, float, int]] = []

    def scalar(self, tag: str, value: float, frames: int) -> None:
        self._scalars.append((tag, value, frames))

    def histogram(self, tag: str, counts: np.ndarray, frames: int) -> None:
        """Writes how often each of 0, 1, 2, ... occurred."""
        centres = np.arange(len(counts))
        buckets = np.stack([centres - 0.5, centres + 0.5, counts], axis=1)
        with self._writer.as_default():
            tf.summary.write(tag, buckets, frames, _metadata("histograms"))

    def flush(self) -> None:
        if self._scalars:
            self._write_scalars(*map(list, zip(*self._scalars, strict=True)))
            self._scalars.clear()
        self._writer.flush()

    def close(self) -> None:
        self.flush()
        self._writer.close()

    # A quick level ends thousands of episodes a second, too many for one eager call each.
    @tf.function(
        input_signature=[tf.TensorSpec([None], kind) for kind in (tf.string, tf.float32, tf.int64)],
        autograph=False,
    )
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
