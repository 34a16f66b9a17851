"""Checkpoints: NumPy archives of named arrays, which need no TensorFlow and hold no pickle."""

import json
import logging
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from impala.errors import UserError
from impala.runs.folder import FORMAT_VERSION, atomic_write

logger = logging.getLogger("impala")

DEFAULT_POLICY = "default"
KEPT = 3

Arrays = Mapping[str, np.ndarray]


class PolicyState(NamedTuple):
    weights: Arrays
    learner: Arrays  # Optimiser slots and counters.


class Progress(NamedTuple):
    frames: int = 0
    seconds: float = 0.0
    resumes: int = 0
    restarts: int = 0
    log_sizes: Mapping[str, int] = {}  # Bytes of each log that these weights account for.


class Checkpoint(NamedTuple):
    policies: Mapping[str, PolicyState]
    spaces: dict[str, Any]
    progress: Progress


def save(folder: Path, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint, and only then removes the oldest."""
    description = {
        "format_version": FORMAT_VERSION,
        "policies": list(checkpoint.policies),
        "spaces": checkpoint.spaces,
        "progress": checkpoint.progress._asdict(),
    }
    arrays: dict[str, Any] = {"description": np.array(json.dumps(description))}
    for policy, state in checkpoint.policies.items():
        for part, named in state._asdict().items():
            arrays |= {f"policies/{policy}/{part}/{name}": array for name, array in named.items()}
    folder.mkdir(exist_ok=True)
    path = folder / f"frames-{checkpoint.progress.frames:012d}.npz"
    with atomic_write(path) as file:
        np.savez(file, **arrays)
    # Any newer file was found damaged on resuming. It must not push out a good one.
    for old in [other for other in newest_first(folder) if other <= path][KEPT:]:
        old.unlink()


def load_latest(folder: Path) -> Checkpoint | None:
    """Returns the newest checkpoint that is whole, or None if none was ever written."""
    paths = newest_first(folder)
    for path in paths:
        try:
            return _load(path)
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            logger.warning("The checkpoint %s is damaged and is passed over: %r", path, error)
    if paths:
        raise UserError(f"Every checkpoint in {folder} is damaged. Restore one from a backup.")
    return None


def newest_first(folder: Path) -> list[Path]:
    paths = folder.glob("frames-*.npz")
    return sorted((path for path in paths if re.fullmatch(r"frames-\d+", path.stem)), reverse=True)


def _load(path: Path) -> Checkpoint:
    with np.load(path, allow_pickle=False) as archive:
        description = json.loads(archive["description"].item())

        def under(prefix: str) -> Arrays:
            names = (name for name in archive.files if name.startswith(prefix))
            return {name.removeprefix(prefix): archive[name] for name in names}

        policies = {
            policy: PolicyState(*(under(f"policies/{policy}/{p}/") for p in PolicyState._fields))
            for policy in description["policies"]
        }
    return Checkpoint(policies, description["spaces"], Progress(**description["progress"]))
