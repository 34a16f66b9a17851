"""Picks paths so that no save replaces what someone else wrote."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

logger = logging.getLogger("impala")

FilePath = str | os.PathLike
Stamp = tuple[int, ...]


def stamp_of(path: FilePath) -> Stamp:
    """Returns what tells this version of a file from other files, and from its later versions."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size


class OwnFiles(set[Stamp]):
    """The files that one object has written or was loaded from, which it alone may replace."""

    def has(self, path: FilePath) -> bool:
        return os.path.exists(path) and stamp_of(path) in self

    def record(self, path: FilePath) -> None:
        self.add(stamp_of(path))

    def claim(self, stem: str, suffix: str = "") -> str:
        """Returns the first numbered path that is its own, or that it could create."""
        Path(stem).parent.mkdir(parents=True, exist_ok=True)
        paths = numbered(stem, suffix)
        while not self.has(path := next(paths)):
            try:
                Path(path).touch(exist_ok=False)  # Another process may be choosing too.
            except FileExistsError:
                continue
            self.record(path)
            if path != stem + suffix:
                logger.warning("%s%s is taken, so this one is %s.", stem, suffix, path)
            break
        return path


def numbered(stem: str, suffix: str = "") -> Iterator[str]:
    """Yields `stem`, `stem_2`, `stem_3` and so on, each with the suffix."""
    yield stem + suffix
    yield from (f"{stem}_{number}{suffix}" for number in itertools.count(2))


def unused(stem: str) -> Path:
    return Path(next(path for path in numbered(stem) if not os.path.lexists(path)))


def set_aside(files: Iterable[Path], folder: Path) -> None:
    """Moves files of `folder` into a new folder inside it: `earlier`, `earlier_2` and so on."""
    earlier = unused(str(folder / "earlier"))
    earlier.mkdir()
    for file in files:
        file.rename(earlier / file.name)
    logger.warning("What was saved in %s before is now in %s.", folder, earlier)
