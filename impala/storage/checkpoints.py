"""What a checkpoint holds, and which of them a run keeps and opens. No TensorFlow."""

import contextlib
import dataclasses
import logging
import math
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from impala.actors.curriculum import CurriculumState
from impala.errors import UserError
from impala.specs.trajectory import PolicyState, Weights
from impala.storage.files import DAMAGE, read_archive, read_description, under, write_archive
from impala.storage.folder import FORMAT_VERSION

logger = logging.getLogger("impala")

KEPT = 3
_FIRST_SECONDS = 30.0  # Until the first checkpoint of a start, at most.

_BEST, _HISTORY, _FORMER_BEST = "best.npz", "kept", "former-best"


class Progress(NamedTuple):
    """How far a run has come, counting its first start and every resume."""

    frames: int = 0
    seconds: float = 0.0
    resumes: int = 0
    restarts: int = 0
    log_sizes: Mapping[str, int] = {}  # Bytes of each log that these weights account for.
    learning_rate: float | None = None  # Where the schedule stood.
    warm_up: Sequence[float] = ()  # What `Algorithm.warm_up` was given, if anything.
    level_steps: Sequence[int] = ()  # The steps of each level's finished episodes.
    learning: Mapping[str, Any] = {}  # What the advice on learning goes by, as JSON.
    callbacks: Mapping[str, Any] = {}  # Their states, and what they have changed, as JSON.


class Score(NamedTuple):
    """What checkpoints are compared by."""

    value: float
    measured_on: str  # Only scores of the same origin are compared.
    # For levels whose returns share no scale: the mean and standard deviation of each one's.
    levels: Sequence[Sequence[float]] = ()

    def beats(self, old: "Score") -> bool:
        if not self.levels:
            return self.value > old.value
        # Each level's gain is in units of the spread of its returns, over both sets of episodes.
        gains = (
            (mean - before) / math.hypot(spread, spread_before, mean - before)
            for (mean, spread), (before, spread_before) in zip(self.levels, old.levels, strict=True)
            if mean != before
        )
        return sum(gains) > 0


class Checkpoint(NamedTuple):
    policies: Mapping[str, PolicyState]
    spaces: Mapping[str, Any]  # By policy, as JSON.
    progress: Progress
    score: Score | None = None  # What made it the best.
    curriculum: CurriculumState = CurriculumState()
    format_version: int = FORMAT_VERSION
    acting: Mapping[str, Any] = {}  # Arrays, in a resume point: see `recovery/points.py`.

    def weights(self) -> Weights:
        return {policy: state.weights for policy, state in self.policies.items()}


class Milestones:
    """Says when the frames have passed another multiple of `every`."""

    def __init__(self, every: int | None, frames: int) -> None:
        self._every = every or math.inf
        self._passed = frames // self._every

    def passed(self, frames: int) -> bool:
        before, self._passed = self._passed, frames // self._every
        return self._passed > before


class SaveSettings(NamedTuple):
    checkpoint_seconds: float
    keep_checkpoint_every: int | None


@dataclasses.dataclass(eq=False)
class Saver:
    """Writes a run's checkpoints: the latest, the best, and those that are kept for good."""

    folder: Path
    snapshot: Callable[[], Checkpoint]  # Returns the run as it is now.
    save_more: Callable[[], object]  # Writes what only a resume needs, after each latest one.
    frames_at_start: int
    settings: SaveSettings

    def __post_init__(self) -> None:
        self._due = time.monotonic() + min(_FIRST_SECONDS, self.settings.checkpoint_seconds)
        self._to_keep = Milestones(self.settings.keep_checkpoint_every, self.frames_at_start)
        self._best = best_score(self.folder)

    def poll(self, frames: int) -> None:
        if self._to_keep.passed(frames):
            write(self.folder / _HISTORY, self.snapshot())
        if frames and time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        save(self.folder, self.snapshot())
        self.save_more()
        self._due = time.monotonic() + self.settings.checkpoint_seconds

    def offer(self, score: Score) -> None:
        """Saves the present weights as the best, unless an earlier score of this kind beats it."""
        if self._best and self._best.measured_on != score.measured_on:
            former, self._best = read(self.folder / _BEST), None
            path = write(self.folder / _FORMER_BEST, former)
            logger.info("Scores are measured another way now. The best so far stays as %s.", path)
        if self._best is None or score.beats(self._best):
            _write(self.folder / _BEST, self.snapshot()._replace(score=score))
            self._best = score


def save(folder: Path, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint, and only then removes the oldest."""
    path = write(folder, checkpoint)
    # Any newer file was found damaged on resuming. It must not push out a good one.
    for old in [other for other in newest_first(folder) if other <= path][KEPT:]:
        old.unlink()


def write(folder: Path, checkpoint: Checkpoint) -> Path:
    _write(path := folder / _name(checkpoint), checkpoint)
    return path


def load(folder: Path, which: str) -> Checkpoint | None:
    """Returns the latest, the best, or the one nearest a frame count; None if there are none."""
    if which.lower() == "latest":
        return load_latest(folder)
    paths = _all_newest_first(folder)
    if which.lower() == "best":
        path = folder / _BEST
        if paths and not path.exists():
            logger.info("No checkpoint has been scored yet, so the latest stands for the best.")
            return load_latest(folder)
    else:
        frames = _parse_frames(which)
        path = min(paths, key=lambda path: abs(_frames_of(path) - frames), default=folder)
    try:
        return read(path) if path.is_file() else None
    except DAMAGE as error:
        raise UserError(f"{path} is damaged ({error!r}). Pick another --checkpoint.") from None


def load_latest(folder: Path) -> Checkpoint | None:
    """Returns the newest checkpoint of any kind that is whole, or None if none was ever written."""
    paths = _all_newest_first(folder)
    for path in paths:
        try:
            return read(path)
        except DAMAGE as error:
            if not os.path.lexists(path):  # A trainer has moved on meanwhile.
                return load_latest(folder)
            logger.warning("The checkpoint %s is damaged and is passed over: %r", path, error)
    if paths:
        raise UserError(f"Every checkpoint in {folder} is damaged. Restore one from a backup.")
    return None


def best_score(folder: Path) -> Score | None:
    try:
        best = read(folder / _BEST)
    except DAMAGE:
        return None  # Any score may then replace it.
    # In format 3 it was picked on a test's own episodes, or by the mean of earlier weights.
    if best.score and best.format_version == 3:
        return best.score._replace(measured_on="an earlier format")
    return best.score


def replay_path(folder: Path, policy: int) -> Path:
    return folder / f"replay-{policy}.npz"


def frames_of_replay(folder: Path) -> int | None:
    """Returns the frames at which the first policy's replay was saved, if its file says."""
    path = replay_path(folder, 0)
    return read_description(path).get("frames") if path.exists() else None


def newest_first(folder: Path) -> list[Path]:
    paths = folder.glob("frames-*.npz")
    return sorted((path for path in paths if re.fullmatch(r"frames-\d+", path.stem)), reverse=True)


def _all_newest_first(folder: Path) -> list[Path]:
    paths = [*newest_first(folder), *newest_first(folder / _HISTORY), *folder.glob(_BEST)]
    # A former best comes last, since it may be from training that a resume has abandoned.
    return sorted(paths, key=_frames_of, reverse=True) + newest_first(folder / _FORMER_BEST)


def _name(checkpoint: Checkpoint) -> str:
    return f"frames-{checkpoint.progress.frames:012d}.npz"


def _frames_of(path: Path) -> float:
    if path.name != _BEST:
        return int(path.stem.removeprefix("frames-"))
    try:
        description = read_description(path)
    except DAMAGE:
        return -math.inf
    # In format 3 it lacks the teacher and the archive, so any other is better to resume from.
    return description["progress"]["frames"] if description["format_version"] > 3 else -math.inf


def _parse_frames(which: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (frames := float(which.replace(",", ""))) < math.inf:
            return frames
    raise UserError(f"checkpoint must be latest, best or a frame count, not {which!r}.")


def _write(path: Path, checkpoint: Checkpoint) -> None:
    arrays = {f"acting/{name}": array for name, array in checkpoint.acting.items()}
    for policy, state in checkpoint.policies.items():
        for part, named in state._asdict().items():
            arrays |= {f"policies/{policy}/{part}/{name}": array for name, array in named.items()}
    for index, member in enumerate(checkpoint.curriculum.archive):
        for policy, named in member.items():
            arrays |= {f"archive/{index}/{policy}/{name}": array for name, array in named.items()}
    description = {
        "format_version": FORMAT_VERSION,
        "policies": list(checkpoint.policies),
        "spaces": checkpoint.spaces,
        "progress": checkpoint.progress._asdict(),
        "score": checkpoint.score and checkpoint.score._asdict(),
        "guide": checkpoint.curriculum.facts,  # The key is that of the released formats.
        "archived": len(checkpoint.curriculum.archive),
    }
    write_archive(path, description, arrays)


def read(path: Path) -> Checkpoint:
    description, arrays = read_archive(path)
    policies = {
        policy: PolicyState(
            *(under(f"policies/{policy}/{p}/", arrays) for p in PolicyState._fields)
        )
        for policy in description["policies"]
    }
    progress, score = Progress(**description["progress"]), description["score"]
    version = description["format_version"]
    spaces = description["spaces"]
    members = tuple(
        {policy: under(f"archive/{index}/{policy}/", arrays) for policy in policies}
        for index in range(description["archived"])
    )
    curriculum = CurriculumState(description["guide"], members)
    score, acting = score and Score(**score), under("acting/", arrays)
    return Checkpoint(policies, spaces, progress, score, curriculum, version, acting)
