"""The file of a checkpoint or a saved agent: named arrays and a JSON description, no pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from impala.runs.folder import atomic_write

DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def write_archive(
    path: Path,
    description: Mapping[str, Any],
    arrays: Mapping[str, Any],
    has_other_writers: bool = False,
) -> None:
    """Adds the number of arrays to the description, as `arrays`."""
    text = json.dumps({**description, "arrays": len(arrays)}, default=lambda x: x.tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, has_other_writers) as file:
        np.savez(file, description=text, **arrays)


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the description and the arrays, or raises one of `DAMAGE`."""
    # An archive's index has no checksum. Reading an entry checks its name.
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    description = json.loads(str(arrays.pop("description")))
    if len(arrays) != description.get("arrays", len(arrays)):
        raise ValueError("Arrays are missing.")
    return description, arrays


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
