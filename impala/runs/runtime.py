"""Starts TensorFlow with the threads, kernels and device that suit a run."""

import contextlib
import ctypes
import gc
import logging
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from impala.config import Config
from impala.errors import UserError
from impala.networks.choice import SMALLEST_SIDE
from impala.runs.hardware import available_cores, count_threads, cpu_has_bfloat16, memory_bytes

logger = logging.getLogger("impala")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Device(NamedTuple):
    name: str
    use_xla: bool
    precision: str
    replicas: tuple[str, ...] = ()  # All of the learner's devices, if it has several.


def import_tensorflow(config: Config, opens_devices: bool = False, inline: bool = False) -> None:
    """If it is imported already, its settings stand. `inline` runs ops in their caller's thread."""
    if "tensorflow" not in sys.modules:
        _keep_freed_memory()
        settings = {
            "TF_CPP_MIN_LOG_LEVEL": "3",
            "TF_ENABLE_ONEDNN_OPTS": "1",  # TensorFlow leaves it off on CPUs with only AVX2.
            # One for the actor, which may be waiting, and one for the learner. With more, ops hop
            # between threads and lose their caches.
            "TF_NUM_INTEROP_THREADS": "-1" if inline else "2",
            "TF_NUM_INTRAOP_THREADS": str(count_threads(config)),
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        }
        for name, value in settings.items():
            os.environ.setdefault(name, value)
        with _stderr_only_on_failure(), _without_collecting_garbage():
            import tensorflow as tf

            tf.config.list_logical_devices() if opens_devices else tf.config.list_physical_devices()


def start_tensorflow(config: Config) -> Device:
    """Imports TensorFlow and picks a device."""
    import_tensorflow(config, opens_devices=True)
    import tensorflow as tf

    gpus = tf.config.get_visible_devices("GPU")
    if gpus and config.deterministic:
        tf.config.experimental.enable_op_determinism()
    if config.deterministic and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        logger.warning(
            "TensorFlow was imported before the run, so its threads follow the cores, and the run "
            "may differ on another number of them. Call train before importing it."
        )
    precision = config.precision
    if precision == "auto":
        if gpus:
            details = tf.config.experimental.get_device_details(gpus[0])
            has_bfloat16 = details.get("compute_capability", (0, 0)) >= (8, 0)
        else:
            has_bfloat16 = uses_onednn() and cpu_has_bfloat16()
        precision = "bfloat16" if has_bfloat16 and config.torso in SMALLEST_SIDE else "float32"
    kind = "GPU" if gpus else "CPU"
    names = tuple(device.name for device in tf.config.list_logical_devices(kind))
    if config.num_devices > len(names):
        raise UserError(
            f"--num_devices is {config.num_devices}, but TensorFlow sees {len(gpus)} GPUs."
        )
    replicas = names[: config.num_devices] if config.num_devices > 1 else ()
    return Device(f"/{kind}:0", bool(gpus) and not config.debug, precision, replicas)


def describe() -> dict[str, Any]:
    """TensorFlow must be started."""
    import tensorflow as tf

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return {
        "system": platform.platform(),
        "cpu": model[1] if model else platform.machine(),
        "cores": available_cores(),
        "memory_gib": round(memory_bytes() / 2**30, 1),
        "gpus": [gpu.get("device_name") for gpu in details],
    }


def uses_onednn() -> bool:
    # Unset, it is on wherever the CPU has bfloat16.
    default = "1" if cpu_has_bfloat16() else "0"
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS", default).lower() in ("1", "true")


def _keep_freed_memory() -> None:
    """Stops glibc from unmapping each large tensor, which the next update would fault in again."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


@contextlib.contextmanager
def _stderr_only_on_failure() -> Iterator[None]:
    """TensorFlow prints some notices from C++ before it reads its log level."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            stderr.write(held.read())
            raise
        finally:
            os.dup2(stderr.fileno(), 2)


@contextlib.contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """An import makes objects that last, so searching them for garbage only slows it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
