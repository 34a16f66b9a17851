"""Saves DQN's replay buffer for a resume. It is large, so there is one file for each policy."""

import logging
from collections.abc import Mapping
from pathlib import Path

from impala.learner.algorithms import Algorithm
from impala.learner.algorithms.dqn import Dqn
from impala.storage.files import DAMAGE, read_archive, read_chunks, write_archive

logger = logging.getLogger("impala")

_NAME = "replay-{}.npz"  # With the index of the policy.
# Stored rewards and discounts have these settings applied, so a change makes them useless.
_BUILT_IN = ("discounting", "n_step", "reward_scale", "reward_clipping", "reward_shaping")


def save(folder: Path, algorithms: Mapping[str, Algorithm]) -> None:
    for index, algorithm in enumerate(algorithms.values()):
        if isinstance(algorithm, Dqn) and algorithm.replay:
            arrays, frames = algorithm.replay.contents()
            settings = {name: getattr(algorithm.config, name) for name in _BUILT_IN}
            write_archive(folder / _NAME.format(index), settings, arrays, chunks=frames)


def restore(folder: Path, index: int, algorithm: Algorithm) -> None:
    if not (isinstance(algorithm, Dqn) and (path := folder / _NAME.format(index)).exists()):
        return
    try:
        description, arrays = read_archive(path)
        frames = read_chunks(path, arrays["frame_bounds"])
    except DAMAGE as error:
        return logger.warning("%s is damaged, so the replay fills afresh: %r", path, error)
    if changed := [key for key in _BUILT_IN if description[key] != getattr(algorithm.config, key)]:
        return logger.warning("%s has changed, so the replay fills afresh.", changed[0])
    algorithm.saved_replay = arrays, frames
