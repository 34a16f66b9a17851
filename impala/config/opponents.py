"""Reads the settings that say whom a learner plays."""

import enum
import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from impala.errors import UserError

RUN_PREFIX = "run:"
SCHEMES = ("delta_uniform", "delta_limit", "psro")


class OpponentKind(enum.Enum):
    LIVE = enum.auto()  # The learner itself, in every seat.
    ARCHIVE = enum.auto()  # Whichever frozen copy the league has drawn.
    FROZEN = enum.auto()  # A network that never changes.
    SCRIPT = enum.auto()


class Opponent(NamedTuple):
    name: str
    kind: OpponentKind
    share: float = 1.0  # Of the games in training, relative to the others.


def parse_opponents(entries: Sequence[str]) -> tuple[Opponent, ...]:
    """Each entry is NAME or NAME=SHARE."""
    opponents = tuple(map(_parse, entries))
    if not opponents:
        raise UserError("opponents is empty. Try --opponents=naive or --opponents=random.")
    names = [opponent.name for opponent in opponents]
    if len(set(names)) < len(names):
        raise UserError(f"An opponent stands twice in {','.join(entries)}. Write NAME=SHARE.")
    if len(schemes := [name for name in names if name in SCHEMES]) > 1:
        raise UserError(f"A run has one archive, so pick one of {' and '.join(schemes)}.")
    return opponents


def opponents_in_tests(of_training: Sequence[str], chosen: Sequence[str]) -> tuple[Opponent, ...]:
    """Returns the `chosen` opponents or, with none chosen, those of training that never change.

    An archive moves with the learner, so a score against it says nothing of progress.
    """
    opponents = parse_opponents(chosen or of_training)
    kept = tuple(opponent for opponent in opponents if opponent.kind is not OpponentKind.ARCHIVE)
    if chosen:
        if kept != opponents:
            raise UserError("A test cannot play the archive. Pick a script, run:FOLDER or naive.")
        return opponents
    fixed = tuple(opponent for opponent in kept if opponent.kind is not OpponentKind.LIVE)
    # Playing itself measures a team, and only playing another measures a contestant.
    return fixed or (*kept, Opponent("random", OpponentKind.SCRIPT))


def _parse(entry: str) -> Opponent:
    name, _, text = entry.rpartition("=")
    try:
        name, share = name.strip(), float(text)
    except ValueError:
        name, share = entry, 1.0
    if entry.startswith(RUN_PREFIX) and os.path.isdir(entry.removeprefix(RUN_PREFIX)):
        name, share = entry, 1.0  # Sweeps name their folders like seed=1.
    if not name or not 0 < share < math.inf:
        raise UserError(f"An opponent is NAME, or NAME=SHARE with a share above 0, not {entry}.")
    name = name if ":" in name else name.lower().replace("-", "_")
    if name == "naive":
        return Opponent(name, OpponentKind.LIVE, share)
    if name in SCHEMES:
        return Opponent(name, OpponentKind.ARCHIVE, share)
    return Opponent(
        name, OpponentKind.FROZEN if name.startswith(RUN_PREFIX) else OpponentKind.SCRIPT, share
    )
