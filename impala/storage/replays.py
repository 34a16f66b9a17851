"""Saves the replay buffer for a resume. It is large, so there is one file for each policy."""

import logging
from collections.abc import Mapping
from pathlib import Path

from impala.learner.algorithms import Algorithm
from impala.storage.checkpoints import replay_path
from impala.storage.files import DAMAGE, read_archive, read_chunks, write_archive

logger = logging.getLogger("impala")


def save(folder: Path, algorithms: Mapping[str, Algorithm]) -> None:
    for index, algorithm in enumerate(algorithms.values()):
        if algorithm.replay:
            arrays, frames = algorithm.replay.contents()
            settings = {
                name: getattr(algorithm.config, name) for name in algorithm.replay_depends_on
            }
            description = settings | {"frames": int(algorithm.frames)}
            write_archive(replay_path(folder, index), description, arrays, chunks=frames)


def restore(folder: Path, index: int, algorithm: Algorithm) -> None:
    if not (algorithm.has_minibatches and (path := replay_path(folder, index)).exists()):
        return
    config = algorithm.config
    try:
        description, arrays = read_archive(path)
        frames = read_chunks(path, arrays["frame_bounds"])
    except DAMAGE as error:
        return logger.warning("%s is damaged, so the replay fills afresh: %r", path, error)
    if changed := [key for key, old in description.items() if old != getattr(config, key, old)]:
        return logger.warning("%s has changed, so the replay fills afresh.", changed[0])
    algorithm.saved_replay = arrays, frames
