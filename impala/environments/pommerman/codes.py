"""The game's codes, limits and variants."""

from typing import NamedTuple

from gymnasium import spaces

from impala.errors import UserError

PASSAGE, RIGID, WOOD, BOMB, FLAME, FOG, EXTRA_BOMB, LONGER_BLAST, KICK, NOBODY = range(10)
FIRST_AGENT = 10  # Agent `i` is shown as `FIRST_AGENT + i`.

STOP, UP, DOWN, LEFT, RIGHT, LAY_BOMB = range(6)
NUM_MOVES = 6
NUM_WORDS = 8

MAX_TICKS = 800
MAX_AMMO = 10
MAX_BLAST = 10
FUSE = 10
FLAME_LIFE = 2
OFF_BOARD = -1


class Variant(NamedTuple):
    size: int
    starts: tuple[tuple[int, int], ...]
    walls_of_each_kind: int
    items: int
    blast_cap: int
    game_type: int
    has_teams: bool = False  # Agents with ids of equal parity are partners, and there is fog.
    has_radio: bool = False

    @property
    def sight(self) -> int:
        return 4 if self.has_teams else self.size

    def partner_code(self, agent: int) -> int:
        return FIRST_AGENT + (agent + 2) % 4 if self.has_teams else NOBODY

    def action_space(self) -> spaces.Space:
        if self.has_radio:
            return spaces.MultiDiscrete([NUM_MOVES, NUM_WORDS, NUM_WORDS])
        return spaces.Discrete(NUM_MOVES)


_FFA = Variant(11, ((1, 1), (9, 1), (9, 9), (1, 9)), 36, items=20, blast_cap=MAX_BLAST, game_type=1)
_TEAM = _FFA._replace(blast_cap=4, game_type=2, has_teams=True)
VARIANTS = {
    "ffa": _FFA,
    "team": _TEAM,
    "radio": _TEAM._replace(game_type=3, has_radio=True),
    "one_vs_one": Variant(8, ((1, 1), (6, 6)), 16, items=10, blast_cap=MAX_BLAST, game_type=4),
}


def find_variant(name: str) -> Variant:
    if name not in VARIANTS:
        raise UserError(f"Pommerman has no variant {name!r}. Pick one of {', '.join(VARIANTS)}.")
    return VARIANTS[name]
