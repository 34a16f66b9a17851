"""What a user is told when TensorFlow cannot start, or cannot use the GPU."""

import ctypes.util
import logging
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from impala.runs import machine

# Lines that TensorFlow 2.22 prints, with their tails cut short.
NO_LIBRARIES = """\
I0000 00:00:1.4 67 dso_loader.cc:62] Successfully opened dynamic library libcuda.so.1
I0000 00:00:1.4 67 dso_loader.cc:73] Could not load dynamic library 'libcudnn.so.9'; dlerror:
I0000 00:00:1.4 67 dso_loader.cc:73] Could not load dynamic library 'libcudart.so.12'; dlerror:
W0000 00:00:1.4 67 dlopen_checker.cc:38] Could not load dynamic library 'libcudnn.so.9'; dlerror:
W0000 00:00:1.4 67 gpu_device.cc:2359] Cannot dlopen some GPU libraries.
"""
BAD_DRIVER = (
    "E0000 00:00:1.5 66 cuda_platform.cc:57] failed call to cuInit: INTERNAL: CUDA error: Failed "
    "call to cuInit: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH\n=== Source Location Trace: ===\n"
)
OTHER = "E0000 00:00:1.4 67 cuda_executor.cc:1679] Could not get kernel mode driver version\n"
DEVICE_FILE = {"dev/nvidia0": ""}


def card(vendor, kind):
    folder = "sys/bus/pci/devices/0000:01:00.0"
    return {f"{folder}/vendor": f"{vendor}\n", f"{folder}/class": f"{kind}\n"}


@pytest.fixture
def warnings(tmp_path, monkeypatch, caplog):
    """Returns what two starts say on a machine with these files, where TensorFlow sees no GPU."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [])
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)

    def start(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        with caplog.at_level(logging.WARNING, "impala"):
            machine.warn_of_unused_gpu(tmp_path)
            machine.warn_of_unused_gpu(tmp_path)
        return caplog.messages

    return start


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="It would not look for a driver.")
def test_tensorflow_is_asked_for_its_reason(warnings):
    if ctypes.util.find_library("cuda"):
        pytest.skip("This machine has a driver.")
    (message,) = warnings(card("0x10de", "0x030200"))
    assert "cannot load libcuda.so.1 of NVIDIA's driver. Install the driver" in message


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (NO_LIBRARIES, "load libcudnn.so.9, libcudart.so.12. Run pip install 'tensorflow[and-"),
        (BAD_DRIVER, "answers CUDA_ERROR_SYSTEM_DRIVER_MISMATCH. Check that nvidia-smi works"),
        (OTHER, "TensorFlow says: Could not get kernel mode driver version"),
        ("", "TensorFlow gives no reason."),
    ],
    ids=["libraries", "driver", "other", "none"],
)
def test_the_reason_comes_with_its_fix(warnings, monkeypatch, log, expected):
    monkeypatch.setattr(machine, "_gpu_log", lambda: log)
    (message,) = warnings(DEVICE_FILE)
    assert expected in message


@pytest.mark.parametrize(
    ("visible", "expected"), [("", "hides it"), ("-1", "hides it"), ("7", "names a GPU")]
)
def test_a_variable_that_hides_the_gpu_is_named(warnings, monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(machine, "_gpu_log", lambda: "")
    (message,) = warnings(DEVICE_FILE)
    assert f"CUDA_VISIBLE_DEVICES='{visible}' {expected}" in message


def test_a_build_without_cuda_is_named(warnings, monkeypatch):
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: False)
    (message,) = warnings(DEVICE_FILE)
    assert "built without CUDA" in message


def test_a_gpu_that_the_program_hid_is_named(warnings, monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["GPU:0"])
    (message,) = warnings(DEVICE_FILE)
    assert "set_visible_devices" in message


@pytest.mark.parametrize(
    "files",
    [{}, card("0x8086", "0x030000"), card("0x10de", "0x040300")],
    ids=["no card", "another maker's", "a sound card"],
)
def test_nothing_is_said_without_an_nvidia_gpu(warnings, files):
    assert warnings(files) == []


def test_nothing_is_said_of_a_gpu_in_use(warnings, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["GPU:0"])
    assert warnings(DEVICE_FILE) == []


START_UNDER_A_LIMIT = """
import os, resource, sys
from impala import Config, UserError
from impala.runs.machine import start_tensorflow

limit = int(sys.argv[2])
resource.setrlimit(getattr(resource, sys.argv[1]), (limit, limit))
if os.getuid() == 0 and sys.argv[1] == "RLIMIT_NPROC":
    os.setuid(65534)  # That limit does not bind root.
try:
    start_tensorflow(Config(num_threads=4))
except UserError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("kind", "limit", "expected"),
    [("RLIMIT_NOFILE", 5, "`ulimit -n` (now 5)"), ("RLIMIT_NPROC", 6, "`ulimit -u` (now 6)")],
)
def test_a_limit_that_stops_tensorflow_is_named(kind, limit, expected):
    command = [sys.executable, "-c", START_UNDER_A_LIMIT, kind, str(limit)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"Raise {expected}" in done.stdout
