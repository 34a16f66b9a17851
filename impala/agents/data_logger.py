"""Writes the cycle runner's values for TensorBoard."""

import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from impala.agents.files import FilePath


class TensorboardLogger:
    def __init__(self, log_dir: FilePath = "runs") -> None:
        self.log_dir = log_dir
        self._writer = tf.summary.create_file_writer(os.fspath(log_dir))

    def log_value(self, name: str, value: float, step: int) -> None:
        self.log_values_dict("", {name: value}, step)

    def log_values_dict(self, name: str, values: Mapping[Any, float], step: int) -> None:
        with self._writer.as_default(step):
            for key, value in values.items():
                tf.summary.scalar(f"{name}/{key}" if name else key, float(value))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
