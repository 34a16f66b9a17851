"""Records each start of a run: its command, versions and hardware."""

import datetime
import importlib.metadata
import json
import os
import platform
import sys

from impala.config import Config
from impala.runs import runtime
from impala.runs.folder import RunFolder, is_writable, open_for_appending

_MODULES = ("tensorflow", "sonnet", "numpy", "gymnasium")
_PACKAGES = ("impala", "ale-py", "vizdoom")  # The trainer imports no simulator.


def record(folder: RunFolder, given: Config, frames: int) -> None:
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
        "hardware": runtime.describe(),
    }
    with open_for_appending(folder.path / "starts.jsonl") as log:
        log.write(json.dumps(line, default=str).encode() + b"\n")
