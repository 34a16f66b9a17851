"""Which policy plays which seat of a game, and against whom."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from impala.environments.games.opponents import Kind, Opponent
from impala.environments.spaces import Spaces
from impala.errors import UserError
from impala.trajectory import DEFAULT_POLICY

# Who decides for a row. After these come the rivals, and then the archive's places.
NOBODY, LIVE = 0, 1
# New games meet the copy in one place, while the last games against the other's end.
ARCHIVE_PLACES = 2


class Roster(NamedTuple):
    """A game's seats, as the probe finds them."""

    spaces: Mapping[str, Spaces]
    sides: Sequence[Sequence[int]]


class Seating(NamedTuple):
    roster: Roster
    policy_of: Sequence[int]  # By seat, an index into the run's policies.
    opponents: Sequence[Opponent]
    shaping: float = 0.0
    videos: Path | None = None

    def of_kind(self, kind: Kind) -> list[Opponent]:
        return [opponent for opponent in self.opponents if opponent.kind is kind]

    def rows_in_a_game(self, policy: int) -> int:
        """Scripts play inside the worker, so their seats need no rows."""
        only_scripts = len(self.of_kind(Kind.SCRIPT)) == len(self.opponents)
        groups = self.roster.sides if only_scripts else [range(len(self.policy_of))]
        return max(sum(self.policy_of[seat] == policy for seat in group) for group in groups)

    def player_for(self, opponent: Opponent, order: int) -> int:
        rivals = self.of_kind(Kind.RIVAL)
        if opponent.kind is Kind.RIVAL:
            return LIVE + 1 + rivals.index(opponent)
        if opponent.kind is Kind.ARCHIVE:
            return LIVE + 1 + len(rivals) + order % ARCHIVE_PLACES
        return LIVE if opponent.kind is Kind.LIVE else NOBODY


def role_of(seat: str) -> str:
    """PettingZoo numbers the players of a role: adversary_0, adversary_1, agent_0."""
    return re.sub(r"[_ -]?\d+$", "", seat) or "player"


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
