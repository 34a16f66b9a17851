"""The file of a checkpoint or a saved agent: named arrays and a JSON description, no pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from impala.runs.folder import atomic_write

DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)

_CHUNKS = "chunks"


def write_archive(
    path: Path,
    description: Mapping[str, Any],
    arrays: Mapping[str, Any],
    has_other_writers: bool = False,
    chunks: Sequence[bytes] | None = None,
) -> None:
    """Adds the number of arrays to the description, as `arrays`.

    `chunks` are stored end to end as the entry `chunks`, without being joined in memory.
    """
    text = json.dumps({**description, "arrays": len(arrays)}, default=lambda x: x.tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, has_other_writers) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {"description": text, **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)
        if chunks is not None:
            with archive.open(_CHUNKS, "w", force_zip64=True) as entry:
                entry.writelines(chunks)


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the description and the arrays, or raises one of `DAMAGE`."""
    # An archive's index has no checksum. Reading an entry checks its name.
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: archive[name] for name in archive if name != _CHUNKS}
    description = json.loads(str(arrays.pop("description")))
    if len(arrays) != description.get("arrays", len(arrays)):
        raise ValueError("Arrays are missing.")
    return description, arrays


def read_archive_with_chunks(
    path: Path, bounds: str
) -> tuple[dict[str, Any], dict[str, np.ndarray], list[bytes]]:
    """`bounds` names the array that says where each chunk starts, and where the last ends."""
    description, arrays = read_archive(path)
    with zipfile.ZipFile(path) as archive, archive.open(_CHUNKS) as entry:
        return description, arrays, list(map(entry.read, np.diff(arrays[bounds]).tolist()))


def read_description(path: Path) -> dict[str, Any]:
    """Reads no array."""
    with np.load(path, allow_pickle=False) as archive:
        return json.loads(str(archive["description"]))


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
