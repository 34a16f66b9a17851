"""Picks the run folder when the user names none."""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from impala.config import Config
from impala.environments.families import FACTORY_LEVEL
from impala.errors import UserError
from impala.paths import DEFAULT_RUNS, absolute, default_logdir

logger = logging.getLogger("impala")


def with_logdir(config: Config, factory: Callable[..., Any] | None) -> Config:
    given = config.given()
    if "logdir" in given:
        if not config.logdir:
            raise UserError("logdir is empty. Pass --logdir=FOLDER, or leave it out.")
        return config
    if factory:
        name = getattr(getattr(factory, "func", factory), "__name__", "")
        folder = default_logdir(f"{FACTORY_LEVEL}-{name}")
    elif config.mode == "train" or "level_name" in given:
        folder = default_logdir(config.level_name)
    else:
        folder = max(absolute(DEFAULT_RUNS).glob("*/"), key=_last_saved, default=Path(DEFAULT_RUNS))
    former_default = Path(tempfile.gettempdir(), "agent")
    if not _last_saved(folder) and _last_saved(former_default):
        logger.warning(
            "Runs now go to runs/LEVEL. To resume or test the one in %s, pass --logdir=%s.",
            *[former_default] * 2,
        )
    return config.replace(logdir=folder)


def _last_saved(folder: Path) -> float:
    """Returns the time of a run's last checkpoint, or 0."""
    try:
        with os.scandir(folder / "checkpoints") as files:
            return max((f.stat().st_mtime for f in files if f.name.endswith(".npz")), default=0)
    except OSError:
        return 0
