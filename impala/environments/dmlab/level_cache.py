"""A folder of compiled maps that many engines share."""

import contextlib
import logging
import os
import shutil
import uuid
import zipfile
from pathlib import Path

from impala.errors import UserError


class LevelCache:
    """The engine's `level_cache`. The folder is made on the first write.

    A partial entry kills the process that loads it, so entries appear by atomic rename. A disk
    error would come out of `reset`, so here it costs only a compilation.
    """

    def __init__(self, cache_dir: str | os.PathLike[str]) -> None:
        self._folder = Path(cache_dir)
        self._warned = False

    def fetch(self, key: str, pk3_path: str) -> bool:
        """Copies an entry to `pk3_path` and returns True, or returns False."""
        entry = self._entry(key)
        # Another program may share the folder and leave half an archive. `write` replaces it.
        if not zipfile.is_zipfile(entry):
            return False
        try:
            shutil.copyfile(entry, pk3_path)
        except OSError as error:
            self._warn(error)
            return False
        return True

    def write(self, key: str, pk3_path: str) -> None:
        """Stores the map at `pk3_path`."""
        entry = self._entry(key)
        partial = self._folder / f".{uuid.uuid4().hex}.partial"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with open(pk3_path, "rb") as source, open(partial, "xb") as target:
                shutil.copyfileobj(source, target)
                target.flush()
                os.fsync(target.fileno())
            os.replace(partial, entry)
        except OSError as error:
            self._warn(error)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()

    def _entry(self, key: str) -> Path:
        if key in ("", ".", "..") or os.sep in key:
            raise ValueError(f"A level cache key is a plain file name, not {key!r}.")
        return self._folder / key

    def _warn(self, error: OSError) -> None:
        if not self._warned:
            logging.getLogger("impala").warning(
                "The level cache in %s failed, so maps will be compiled again: %s",
                self._folder,
                error,
            )
        self._warned = True


def check_cache_folder(folder: str) -> None:
    """Raises UserError unless an absolute path is, or could be made, a writable folder."""
    path = Path(folder)
    nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
    if not os.path.isdir(nearest):
        fault = "is not a folder"
    elif not os.access(nearest, os.W_OK | os.X_OK):
        fault = "is not writable"
    else:
        return
    raise UserError(
        f"level_cache_dir {folder} cannot be used: {nearest} {fault}. "
        "Choose another folder, or leave it out."
    )
