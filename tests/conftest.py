import os
import signal
from pathlib import Path

import pytest

from impala import Config
from impala.runs.machine import start_tensorflow

# As a run does, so that the tests cover the threading and kernels that users get.
start_tensorflow(Config(torso="mlp", num_threads=1))
# A shell starts background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Likewise under nohup.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or onnxruntime reports its use over the network.


@pytest.fixture
def lab(monkeypatch):
    """Puts the stand-in for DeepMind Lab where this process and its workers find it."""
    monkeypatch.syspath_prepend(Path(__file__).parent / "stand_ins")
    monkeypatch.setenv("LAB_STAND_IN_EPISODE_STEPS", "10")


@pytest.fixture(autouse=True)
def sizes_of_a_small_machine(monkeypatch):
    monkeypatch.setattr("impala.runs.setup.for_this_machine", lambda config, _: config)
