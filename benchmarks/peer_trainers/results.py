"""A JSON file of measurements that later calls add to, on the same hardware only."""

import json
import math
import os
import platform
import sys
from pathlib import Path
from typing import Any

from peer_trainers.venvs import REQUIREMENTS

Record = dict[str, Any]


def available_cores() -> int:
    """Counts the cores that affinity and a container's quota leave."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # No such file, or a quota of "max".
        return cores


def setup() -> Record:
    """Describes what must be equal for two measurements to be compared."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {
        "cpu": cpu.get("model name", platform.machine()),
        "cores": available_cores(),
        "bfloat16": bool({"avx512_bf16", "amx_bf16"} & set(cpu.get("flags", "").split())),
        "peers": {package: list(pins) for package, pins in REQUIREMENTS.items()},
    }


def hardware(results: Record) -> str:
    machine = results["setup"]
    bfloat16 = "with" if machine["bfloat16"] else "without"
    return f"{machine['cores']} cores of {machine['cpu']}, {bfloat16} bfloat16"


def load(path: Path) -> Record:
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read results from {path}: {error}")


def resume(path: Path) -> Record:
    """Returns the results to add to."""
    if not path.exists():
        return {"setup": setup(), "runs": []}
    results = load(path)
    if results.get("setup") != setup():
        sys.exit(f"{path} is from other hardware or other peer versions. Pass a new --results.")
    return results


def add(results: Record, run: Record, replaces_all: bool = False) -> None:
    """Adds a run in place of the same trainer's earlier one with that seed, or with any seed."""
    keys = ("workload", "trainer") if replaces_all else ("workload", "trainer", "seed")
    kept = [old for old in results["runs"] if any(old[key] != run[key] for key in keys)]
    results["runs"] = [*kept, run]


def seeds(results: Record, workload: str, trainer: str) -> list[int]:
    """Returns those of a trainer's runs that did not fail."""
    own = (
        run for run in results["runs"] if (run["workload"], run["trainer"]) == (workload, trainer)
    )
    return [run["seed"] for run in own if "error" not in run]


def save(path: Path, results: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(path)
