"""The machine of a run: its cores and memory, and starting TensorFlow to suit them."""

import contextlib
import ctypes
import ctypes.util
import datetime
import functools
import gc
import importlib.metadata
import importlib.util
import json
import logging
import math
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from impala.config.schema import Config
from impala.errors import UserError
from impala.networks.architecture import SMALLEST_SIDE
from impala.storage.files import is_writable, open_for_appending
from impala.storage.folder import RunFolder

CORES_VARIABLE = "IMPALA_SHARE_OF_CORES"  # A sweep sets it for each of its runs.

_EFFICIENT_INFERENCE_BATCH = 12
_CORES_FOR_THE_TRAINER = 4
_MOST_IMAGE_WORKERS = 60  # They outrun the trainer, and more would each bring it smaller rounds.
_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
logger = logging.getLogger("impala")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# What TensorFlow and a run take as they start, besides the threads inside an op.
_SPARE_THREADS, _SPARE_FILES = 8, 16
_MODULES = ("tensorflow", "sonnet", "numpy", "gymnasium")
_PACKAGES = ("impala", "ale-py", "vizdoom")  # The trainer imports no simulator.


def available_cores(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """Returns the cores that affinity and any container quota really allow."""
    cores = len(os.sched_getaffinity(0))
    cores = min(cores, int(os.environ.get(CORES_VARIABLE, cores)))
    files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]
    for quota, period in _limits(cgroups, membership, *files):
        cores = min(cores, math.ceil(quota / period))
    return cores


def memory_bytes(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """Returns the machine's memory, or less if a container or a job is limited to less."""
    limits = _limits(cgroups, membership, ["memory.limit_in_bytes"], ["memory.max"])
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(n for (n,) in limits)])


def _limits(
    cgroups: Path, membership: Path, version_1: list[str], version_2: list[str]
) -> Iterator[list[int]]:
    """Yields the numbers in these files, for our control groups and those above them."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        group, files = Path(name.lstrip("/")), version_1 if controllers else version_2
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError):
                paths = (cgroups / controllers / folder / file for file in files)
                words = " ".join(path.read_text() for path in paths).split()
                if words[0] not in ("max", "-1"):
                    yield list(map(int, words))


def busy_workers(config: Config, cores: int, has_gpu: bool) -> int:
    """Returns how many workers the trainer can keep busy, on a machine of more than a few cores."""
    if config.torso == "mlp":
        return cores - _CORES_FOR_THE_TRAINER
    # A convolutional network on the CPU costs several times what its environment does.
    return min(cores - _CORES_FOR_THE_TRAINER if has_gpu else cores // 4, _MOST_IMAGE_WORKERS)


def count_workers(config: Config, one_per_process: bool, vectorized: bool = False) -> int:
    if one_per_process:
        return config.num_actors
    if config.num_workers:
        return config.num_workers
    if vectorized:
        return 1  # Its steps are so cheap that all that counts is one large inference batch.
    # Where results must repeat, the layout cannot follow the machine.
    cores = 2 if config.deterministic else available_cores()
    if config.mode == "test":
        cores = max(4, cores)
    if cores > 2 * _CORES_FOR_THE_TRAINER:
        return max(2 * _CORES_FOR_THE_TRAINER, busy_workers(config, cores, has_gpu_device()))
    # Two at least, so that one steps while the other's actions are inferred.
    workers = max(2, cores)
    if config.torso == "mlp":
        return workers
    # Spare ones keep every core busy during a slow inference, and pay if its batches stay large.
    return min(2 * workers, max(workers, config.num_actors // _EFFICIENT_INFERENCE_BATCH))


def shares_a_process(config: Config, one_per_process: bool, environments: int) -> bool:
    """Whether some process on this machine is sure to have several of so many environments."""
    if one_per_process or config.has_fleet:
        return False
    return environments > (1 if config.debug else count_workers(config, one_per_process))


def count_threads(config: Config) -> int:
    cores = 2 if config.deterministic else available_cores()
    # The deep network's update takes most of the time, and must be able to use every core. With
    # the others, acting and learning already fill a core each, and threads would only contend.
    return config.num_threads or (cores if config.torso == "deep" else max(1, cores // 2))


def count_inference_threads(config: Config, workers: int) -> int:
    """A second lets one round's Python overlap with another's network, given the cores for it."""
    if config.deterministic or config.debug:
        return 1
    wanted = max(config.num_devices, 2 if available_cores() >= 8 else 1)
    return max(1, min(config.num_inference_threads or wanted, workers - 1))


def steps_in_lockstep(config: Config, workers_are_pinned: bool) -> bool:
    """Whether one inference for all the workers beats overlapping it with their steps.

    Each inference reads the Nature network's megabytes of weights afresh, and on two cores the
    learner fills any gap. A pinned worker would wait behind the learner while the other core idles.
    """
    is_crowded = available_cores() <= 2 and not has_gpu_device()
    acts_otherwise = workers_are_pinned or config.has_fleet or config.num_inference_threads
    return is_crowded and config.torso == "nature" and not acts_otherwise


def has_gpu_device() -> bool:
    """Guesses whether TensorFlow will use a GPU, for the time before it is imported."""
    if not any(Path("/dev").glob("nvidia[0-9]*")) or _hides_gpus():
        return False
    return bool(importlib.util.find_spec("nvidia") or ctypes.util.find_library("cudnn"))


def _hides_gpus() -> bool:
    return not re.match(r"\s*(\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))


def cpu_has_bfloat16() -> bool:
    """Heeds the variable that keeps oneDNN to older instructions, with which it has none."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    if re.fullmatch(r"SSE41|AVX|AVX2.*|AVX512_CORE(_VNNI)?", cap.upper()):
        return False
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


class Device(NamedTuple):
    name: str
    use_xla: bool
    precision: str
    replicas: tuple[str, ...] = ()  # All of the learner's devices, if it has several.


def import_tensorflow(config: Config, opens_devices: bool = False, inline: bool = False) -> None:
    """If it is imported already, its settings stand. `inline` runs ops in their caller's thread."""
    if "tensorflow" not in sys.modules:
        _require_files(_SPARE_FILES)
        _require_threads(count_threads(config) + _SPARE_THREADS)
        _keep_freed_memory()
        settings = {
            "TF_CPP_MIN_LOG_LEVEL": "3",
            "TF_ENABLE_ONEDNN_OPTS": "1",  # TensorFlow leaves it off on CPUs with only AVX2.
            # One for each of the actor's threads, which may be waiting, and one for the learner.
            # With more, ops hop between threads and lose their caches.
            "TF_NUM_INTEROP_THREADS": str(
                -1 if inline else 1 + count_inference_threads(config, config.num_actors)
            ),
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


@functools.cache
def warn_of_unused_gpu(root: Path = Path("/")) -> None:
    """Says once why TensorFlow, which must be started, leaves an NVIDIA GPU unused."""
    import tensorflow as tf

    if tf.config.get_visible_devices("GPU") or not _has_nvidia_gpu(root):
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if tf.config.list_physical_devices("GPU"):
        reason = "The program hides it with tf.config.set_visible_devices. Leave that call out."
    elif _hides_gpus():
        reason = f"CUDA_VISIBLE_DEVICES={visible!r} hides it. Unset that variable to use it."
    elif not tf.test.is_built_with_cuda():
        reason = (
            "This TensorFlow is built without CUDA. Uninstall it, and run "
            "pip install 'tensorflow[and-cuda]'."
        )
    else:
        reason = _explain_gpu_log(_gpu_log())
        if visible is not None:
            reason += f" Check too that CUDA_VISIBLE_DEVICES={visible!r} names a GPU that exists."
    logger.warning("This machine has an NVIDIA GPU, but training runs on the CPU. %s", reason)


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


def _has_nvidia_gpu(root: Path) -> bool:
    # Without a driver there is no device file, but the card is still on the bus.
    for card in root.glob("sys/bus/pci/devices/*"):
        with contextlib.suppress(OSError):
            vendor, kind = ((card / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith("0x10de") and kind.startswith("0x03"):
                return True
    return any(root.glob("dev/nvidia[0-9]*"))


def _gpu_log() -> str:
    """Looks for GPUs again in another process, since this one's TensorFlow has been silenced."""
    code = "import tensorflow as tf; tf.config.list_physical_devices()"
    verbose = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    try:
        command, environment = [sys.executable, "-P", "-c", code], os.environ | verbose
        done = subprocess.run(command, env=environment, capture_output=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stderr.decode(errors="replace")


def _explain_gpu_log(log: str) -> str:
    missing = dict.fromkeys(re.findall(r"Could not load dynamic library '(.+?)'", log))
    if driver := [name for name in missing if name.startswith(("libcuda.", "libnvidia-"))]:
        return (
            f"TensorFlow cannot load {', '.join(driver)} of NVIDIA's driver. Install the driver, "
            "or start the container with --gpus all."
        )
    if error := re.search(r"(?i).*failed call to cuInit: (.*)", log):
        return (
            f"NVIDIA's driver answers {error[1]}. Check that nvidia-smi works; if not, restart the "
            "machine or reinstall the driver."
        )
    if missing:
        return (
            f"TensorFlow cannot load {', '.join(missing)}. Run pip install 'tensorflow[and-cuda]', "
            "or add their folders to LD_LIBRARY_PATH."
        )
    said = re.findall(r"^[WE]\d{4} .*?\] (.*)", log, re.MULTILINE)
    ending = f"TensorFlow says: {said[-1]}" if said else "TensorFlow gives no reason."
    return f"Check that nvidia-smi lists it. {ending}"


def _require_files(count: int) -> None:
    with contextlib.ExitStack() as files:
        try:
            for _ in range(count):
                files.enter_context(open(os.devnull, "rb"))
        except OSError as error:
            raise UserError(
                f"TensorFlow cannot open its files: {error.strerror}. Raise `ulimit -n` (now "
                f"{_soft_limit(resource.RLIMIT_NOFILE)}), or lower --num_workers."
            ) from None


def _require_threads(count: int) -> None:
    """TensorFlow aborts the process if it cannot start a thread, so this tries first."""
    done, started = threading.Event(), []
    try:
        for _ in range(count):
            thread = threading.Thread(target=done.wait)
            thread.start()
            started.append(thread)
    except RuntimeError:
        raise UserError(
            f"TensorFlow needs {count} threads, and only {len(started)} can start. Raise "
            f"`ulimit -u` (now {_soft_limit(resource.RLIMIT_NPROC)}) or the container's pids.max, "
            "or lower --num_threads or --num_workers."
        ) from None
    finally:
        done.set()
        for thread in started:
            thread.join()


def _soft_limit(kind: int) -> str:
    limit = resource.getrlimit(kind)[0]
    return "unlimited" if limit == resource.RLIM_INFINITY else str(limit)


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


def record_start(folder: RunFolder, given: Config, frames: int) -> None:
    """Appends a line to starts.jsonl. TensorFlow and Sonnet must be loaded."""
    if given.output or not is_writable(folder.path):
        return  # The run is only being read.
    versions = {"python": platform.python_version()}
    versions |= {name: sys.modules[name].__version__ for name in _MODULES}
    for name in _PACKAGES:
        for installed in importlib.metadata.distributions(name=name):
            versions.setdefault(name, installed.version)
    line = {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "mode": given.mode,
        "frames": frames,
        "command": sys.orig_argv,
        "directory": os.getcwd(),
        "settings": given.given(),
        "versions": versions,
        "hardware": describe(),
    }
    with open_for_appending(folder.path / "starts.jsonl") as log:
        log.write(json.dumps(line, default=str).encode() + b"\n")
