"""Resume points: checkpoints that also hold the actors' state. No TensorFlow.

They are large, so they lie apart from the other checkpoints, and only the last is kept. One with
a replay counts only once that replay's file, written after it, is in place. So a kill at any moment
leaves one that is whole.
"""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from impala.config.schema import Config
from impala.storage import checkpoints
from impala.storage.checkpoints import Checkpoint
from impala.storage.files import DAMAGE

logger = logging.getLogger("impala")

_FOLDER = "resume"
# Of the settings that a resume may change, those on which the actors' state depends.
_LAYOUT = (
    "num_actors",
    "num_workers",
    "batch_size",
    "unroll_length",
    "max_episode_steps",
    "progress_signal",
    "actors_same_task",
    "deterministic",
)


def save(
    folder: Path,
    config: Config,
    checkpoint: Checkpoint,
    facts: Mapping[str, Any],
    save_replay: Callable[[], object],
) -> None:
    """`facts` is JSON, for `facts_of`. With no `checkpoint.acting`, earlier points just go."""
    path = None
    if checkpoint.acting:
        text = json.dumps({**facts, "layout": _layout(config)})
        checkpoint = checkpoint._replace(acting={**checkpoint.acting, "facts": np.array(text)})
        if not config.deterministic:  # Such a run resumes from the latest weights.
            checkpoint = checkpoint._replace(policies={})
        path = checkpoints.write(folder / _FOLDER, checkpoint)
    save_replay()
    for old in checkpoints.newest_first(folder / _FOLDER):
        if old != path:
            old.unlink()


def resume_from(folder: Path, config: Config, latest: Checkpoint) -> Checkpoint:
    """Returns `latest` with any actors' state or, for a deterministic run, the last whole point."""
    for path in checkpoints.newest_first(folder / _FOLDER):
        try:
            point = checkpoints.read(path)
            facts, frames = facts_of(point), point.progress.frames
            # A later one belongs to checkpoints that the user has taken away.
            if frames > latest.progress.frames or facts["layout"] != _layout(config):
                continue
            if not config.deterministic:  # An earlier one would count its episodes twice.
                is_current = frames == latest.progress.frames
                return latest._replace(acting=point.acting) if is_current else latest
            if not facts["has_replay"] or checkpoints.frames_of_replay(folder) == frames:
                return point
        except DAMAGE as error:
            logger.warning("The resume point %s is passed over: %r", path, error)
    return latest


def facts_of(point: Checkpoint) -> dict[str, Any]:
    return json.loads(str(point.acting["facts"]))


def _layout(config: Config) -> list[Any]:
    return [getattr(config, name) for name in _LAYOUT]
