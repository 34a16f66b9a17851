"""The run folder: its settings file, its lock and its atomic writes."""

import contextlib
import dataclasses
import errno
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from impala.config import FIELDS, Config
from impala.config_files import RECORD_KEYS, format_yaml, read_settings
from impala.errors import RunError, UserError
from impala.paths import absolute

FORMAT_VERSION = 4

# A run appends to these or replaces them, so it does not start where somebody else's are.
_OWN_NAMES = (
    "checkpoints",
    *(f"{log}.jsonl" for log in ("episodes", "metrics", "starts", "teacher", "archive")),
)


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def at(cls, logdir: str) -> "RunFolder":
        """Checks that the folder exists or could, and changes nothing."""
        if not (nearest := _nearest_existing(path := absolute(logdir))).is_dir():
            raise UserError(f"Cannot use {path}: {nearest} is not a folder. Pass another --logdir.")
        if not os.access(nearest, os.R_OK | os.X_OK):
            raise UserError(f"Cannot read {nearest}. Pass another --logdir.")
        return cls(path)

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def has_lines(self, log_name: str) -> bool:
        log = self.path / log_name
        return log.exists() and log.stat().st_size > 0

    def stored_settings(self) -> dict[str, Any] | None:
        """Returns the settings of the run in this folder, or None if it holds no run."""
        file = self.path / "config.yaml"
        if not os.path.exists(file):
            for name in _OWN_NAMES:
                if os.path.exists(self.path / name):
                    raise UserError(
                        f"{self.path} has {name} but no config.yaml. Put that file back, or pass "
                        "another --logdir."
                    )
            return None
        settings = read_settings(file)
        version = settings.get("format_version")
        if not isinstance(version, int):
            raise UserError(f"{file} was not written by a run. Pass another --logdir.")
        refuse_later_format(self.path, version, FORMAT_VERSION)
        earlier = {name: field.metadata["if_not_stored"] for name, field in FIELDS.items()}
        stored = {name: value for name, value in settings.items() if name not in RECORD_KEYS}
        return earlier | stored | {"logdir": str(self.path)}  # It may have been moved or copied.

    def store_settings(self, config: Config, machine: dict[str, Any]) -> None:
        settings = {name: getattr(config, name) for name in FIELDS}
        text = format_yaml({"format_version": FORMAT_VERSION, **settings, "machine": machine})
        with atomic_write(self.path / "config.yaml") as file:
            file.write(text.encode())

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Creates the folder and keeps other trainers out. The lock ends with the process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise UserError(
                f"Cannot create {self.path}: {error.strerror}. Pass another --logdir."
            ) from None
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(
                    f"Another trainer is using {self.path}. Stop it, or pass another --logdir."
                ) from None
            yield
        finally:
            os.close(descriptor)


def is_writable(folder: Path) -> bool:
    """Returns whether files can be created in a folder, which need not exist yet."""
    nearest = _nearest_existing(folder)
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def require_writable(folder: Path, flag: str) -> Path:
    if not is_writable(folder):
        raise UserError(f"Cannot write in {folder}. Pass another --{flag}.")
    return folder


def _nearest_existing(path: Path) -> Path:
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
