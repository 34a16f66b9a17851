"""Which policy plays which seat of a game, and against whom."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from impala.config.opponents import Opponent, OpponentKind
from impala.environments.base import EnvMaker
from impala.environments.games.base import role_of
from impala.errors import UserError
from impala.py_process.heartbeat import own_heartbeat
from impala.specs.spaces import Spaces
from impala.specs.trajectory import DEFAULT_POLICY, Episode
from impala.workers.probe import ProbeSettings
from impala.workers.step_buffer import LIVE, NOBODY

# The networks that hold archived copies. New games meet one, while games against the other end.
ARCHIVE_NETWORKS = 2


@dataclasses.dataclass(slots=True)
class GameEpisode(Episode):
    """A finished game. Its return is the mean over the learner's seats."""

    seats: Mapping[str, tuple[float, int]]  # The return and the length of each of those.
    opponent: str
    opponent_id: int | None  # Against the archive: how many opponents the league had drawn before.
    outcome: str | None  # Against another player: win, tie or loss.

    @property
    def group(self) -> tuple:
        return self.level, self.opponent

    def log_entries(self) -> list[dict[str, Any]]:
        shared = {"opponent": self.opponent} | ({"outcome": self.outcome} if self.outcome else {})
        return [
            {"return": total, "length": length, "seat": seat, **shared}
            for seat, (total, length) in self.seats.items()
        ]

    def statistics(self) -> dict[str, float]:
        outcomes = ("win", "loss") if self.outcome else ()
        return {f"against/{self.opponent}/{one}_rate": self.outcome == one for one in outcomes}


class Roster(NamedTuple):
    """A game's seats, as the probe finds them."""

    spaces: Mapping[str, Spaces]
    sides: Sequence[Sequence[int]]


class Seating(NamedTuple):
    """Who plays in a run's games."""

    roster: Roster
    policy_of: Sequence[int]  # By seat, an index into the run's policies.
    opponents: Sequence[Opponent]
    shaping: float = 0.0
    videos: Path | None = None

    def of_kind(self, kind: OpponentKind) -> list[Opponent]:
        return [opponent for opponent in self.opponents if opponent.kind is kind]

    def rows_in_a_game(self, policy: int) -> int:
        """Scripts play inside the worker, so their seats need no rows."""
        only_scripts = len(self.of_kind(OpponentKind.SCRIPT)) == len(self.opponents)
        groups = self.roster.sides if only_scripts else [range(len(self.policy_of))]
        return max(sum(self.policy_of[seat] == policy for seat in group) for group in groups)

    def player_for(self, opponent: Opponent, opponent_id: int) -> int:
        """Returns its `RowOutputs.player`. After the live network come frozen ones, then copies."""
        frozen = self.of_kind(OpponentKind.FROZEN)
        if opponent.kind is OpponentKind.FROZEN:
            return LIVE + 1 + frozen.index(opponent)
        if opponent.kind is OpponentKind.ARCHIVE:
            return LIVE + 1 + len(frozen) + opponent_id % ARCHIVE_NETWORKS
        return LIVE if opponent.kind is OpponentKind.LIVE else NOBODY


def probe_game(
    maker: EnvMaker, scripts: Sequence[str], video: bool, settings: ProbeSettings
) -> Roster:
    """Finds a game's seats, and tries out the scripted players."""
    seats, sides = settings.call_isolated(functools.partial(_describe, maker, scripts, video))
    return Roster({seat: Spaces.from_json(spaces) for seat, spaces in seats.items()}, sides)


def _describe(maker: EnvMaker, scripts: Sequence[str], video: bool) -> tuple[Any, Any]:
    own_heartbeat().beat_for_start_up()
    with contextlib.closing(maker.build(seed=0)) as game:
        spaces, random = game.spaces(), np.random.default_rng(0)
        # One move finds a bad script now, and lets compiled code be cached for all the workers.
        for name in (*scripts, "random"):
            players = [game.script(name, seat, own, random) for seat, own in enumerate(spaces)]
            game.advance({seat: players[seat](turn) for seat, turn in game.reset().items()})
        if video:
            game.picture()
        return dict(zip(game.seats, map(Spaces.to_json, spaces), strict=True)), game.sides


def share_policies(roster: Roster, sharing: str) -> tuple[dict[str, Spaces], list[int]]:
    """Returns each policy's spaces by name, and each seat's policy by index."""
    if sharing == "auto":
        options = ("shared", "role", "seat")
        sharing = next(option for option in options if not _unlike_seats(roster, option))
    if unlike := _unlike_seats(roster, sharing):
        first, second = (f"{seat} has {roster.spaces[seat]}" for seat in unlike)
        raise UserError(f"One policy cannot play both: {first}, and {second}. Drop --policies.")
    names = [_policy_name(seat, sharing) for seat in roster.spaces]
    spaces = dict(zip(names, roster.spaces.values(), strict=True))
    return spaces, [list(spaces).index(name) for name in names]


def _policy_name(seat: str, sharing: str) -> str:
    name = {"shared": DEFAULT_POLICY, "role": role_of(seat), "seat": seat}[sharing]
    return re.sub(r"[^\w-]", "_", name)  # It becomes a part of keys and tags.


def _unlike_seats(roster: Roster, sharing: str) -> tuple[str, str] | None:
    first_seats: dict[str, str] = {}
    for seat, spaces in roster.spaces.items():
        first = first_seats.setdefault(_policy_name(seat, sharing), seat)
        if roster.spaces[first] != spaces:
            return first, seat
    return None
