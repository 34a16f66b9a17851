"""The run folder: its settings file and its lock."""

import contextlib
import dataclasses
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from impala.config.files import RECORD_KEYS, format_yaml, read_settings
from impala.config.paths import absolute
from impala.config.schema import FIELDS, Config, with_earlier_behaviour
from impala.errors import UserError
from impala.storage.files import atomic_write, nearest_existing, refuse_later_format

FIRST_FORMAT_VERSION, FORMAT_VERSION = 3, 4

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
        if not (nearest := nearest_existing(path := absolute(logdir))).is_dir():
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
        if not isinstance(version, int) or version < FIRST_FORMAT_VERSION:
            raise UserError(f"{file} was not written by a run. Pass another --logdir.")
        refuse_later_format(self.path, version, FORMAT_VERSION)
        stored = {name: value for name, value in settings.items() if name not in RECORD_KEYS}
        # It may have been moved or copied.
        return with_earlier_behaviour(stored) | {"logdir": str(self.path)}

    def store_settings(self, config: Config, machine: dict[str, Any]) -> None:
        settings = {name: getattr(config, name) for name in FIELDS}
        text = format_yaml({"format_version": FORMAT_VERSION, **settings, "machine": machine})
        with atomic_write(self.path / "config.yaml") as file:
            file.write(text.encode())

    def wait_for_trainer(self) -> None:
        """Returns once no trainer has claimed the folder, which must exist."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        finally:
            os.close(descriptor)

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
