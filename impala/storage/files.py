"""Writes files so that a crash loses nothing: atomically, and as archives with no pickle.

An archive is the file of a checkpoint or a saved agent: named arrays and a JSON description.
"""

import contextlib
import errno
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from impala.errors import RunError, UserError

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
    if len(arrays) != description["arrays"]:
        raise ValueError("Arrays are missing.")
    return description, arrays


def read_chunks(path: Path, bounds: np.ndarray) -> list[bytes]:
    """`bounds` says where each of an archive's chunks starts, and where the last ends."""
    with zipfile.ZipFile(path) as archive, archive.open(_CHUNKS) as entry:
        return list(map(entry.read, np.diff(bounds).tolist()))


def read_description(path: Path) -> dict[str, Any]:
    """Reads no array."""
    with np.load(path, allow_pickle=False) as archive:
        return json.loads(str(archive["description"]))


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def is_writable(folder: Path) -> bool:
    """Returns whether files can be created in a folder, which need not exist yet."""
    nearest = nearest_existing(folder)
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def require_writable(folder: Path, flag: str) -> Path:
    if not is_writable(folder):
        raise UserError(f"Cannot write in {folder}. Pass another --{flag}.")
    return folder


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.lexists(folder))


def open_for_appending(path: Path) -> IO[bytes]:
    """Opens a log of lines. A last line that was cut short is ended, or it would spoil the next."""
    log = path.open("a+b")
    if log.tell() and os.pread(log.fileno(), 1, log.tell() - 1) != b"\n":
        log.write(b"\n")
    return log


def refuse_later_format(path: str | os.PathLike, version: int, latest: int) -> None:
    if version > latest:
        raise UserError(
            f"{path} has format {version}, and this release reads up to {latest}. Upgrade impala."
        )


@contextlib.contextmanager
def explaining_a_full_disk(logdir: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # TensorFlow's own errors, from writing events, carry only the text.
        reasons = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG))
        reason = next((reason for reason in reasons if reason in str(error)), None)
        if reason is None or isinstance(error, UserError | RunError):
            raise
        raise RunError(
            f"Cannot write in {logdir}: {reason}. Earlier checkpoints are intact; make room and "
            "run the command again."
        ) from error


@contextlib.contextmanager
def atomic_write(path: Path, has_other_writers: bool = False) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` only once it is whole and on the disk."""
    # One name for each kind of file, so that what a kill leaves is overwritten later.
    partial = path.with_name(
        f".{path.name}.partial" if has_other_writers else f".partial{path.suffix}"
    )
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def is_own_json(path: Path, *keys: str) -> bool:
    """Returns whether a file is one that impala wrote, which has a version and these keys."""
    try:
        return json.loads(path.read_bytes()).keys() >= {"format_version", *keys}
    except (OSError, ValueError, AttributeError):
        return False


def write_json(path: Path, value: Any, has_other_writers: bool = False) -> None:
    with atomic_write(path, has_other_writers) as file:
        file.write(json.dumps(value, indent=2, default=str).encode() + b"\n")
