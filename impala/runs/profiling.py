"""Writes a TensorBoard trace of a few updates."""

import logging
from pathlib import Path

import tensorflow as tf

logger = logging.getLogger("impala")

# The first updates build kernels and fill caches.
_FIRST_UPDATE, _LAST_UPDATE = 3, 8


class Profiler:
    def __init__(self, folder: Path, enabled: bool) -> None:
        self._folder = folder
        self._enabled = enabled
        self._updates = 0
        self._tracing = False

    def count_update(self) -> None:
        self._updates += 1
        if self._enabled and self._updates == _FIRST_UPDATE:
            tf.profiler.experimental.start(str(self._folder))
            self._tracing = True
        elif self._updates == _LAST_UPDATE:
            self._stop()

    def __enter__(self) -> "Profiler":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _stop(self) -> None:
        if self._tracing:
            self._tracing = False
            tf.profiler.experimental.stop()
            logger.info("Wrote a trace to %s.", self._folder / "plugins" / "profile")
