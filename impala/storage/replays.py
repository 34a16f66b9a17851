"""Keeps DQN's replay for a resume. It is large, so only the newest is kept, in its own file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from impala.learner.algorithms import Algorithm
from impala.learner.algorithms.dqn import Dqn
from impala.storage.files import DAMAGE, read_archive_with_chunks, write_archive

logger = logging.getLogger("impala")

# A transition's reward and discount are stored as these made them.
_BUILT_IN = ("discounting", "n_step", "reward_scale", "reward_clipping", "reward_shaping")


def save(folder: Path, algorithms: Mapping[str, Algorithm]) -> None:
    for index, algorithm in enumerate(algorithms.values()):
        if isinstance(algorithm, Dqn) and algorithm.replay:
            arrays, frames = algorithm.replay.contents()
            write_archive(_path(folder, index), _describe(algorithm), arrays, chunks=frames)


def restore(folder: Path, index: int, algorithm: Algorithm) -> None:
    if not (isinstance(algorithm, Dqn) and (path := _path(folder, index)).exists()):
        return
    try:
        description, arrays, frames = read_archive_with_chunks(path, "frame_bounds")
    except DAMAGE as error:
        return logger.warning("%s is damaged, so the replay fills afresh: %r", path, error)
    now = _describe(algorithm)
    if changed := [name for name in now if description[name] != now[name]]:
        return logger.warning("%s has changed, so the replay fills afresh.", changed[0])
    algorithm.saved_replay = arrays, frames


def _path(folder: Path, index: int) -> Path:
    return folder / f"replay-{index}.npz"


def _describe(dqn: Dqn) -> dict[str, Any]:
    return {name: getattr(dqn.config, name) for name in _BUILT_IN}
