"""One game in play: its seats, their scripts and totals, and the rows that show their turns."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from impala.environments.games.opponents import Kind, Opponent
from impala.environments.games.seating import LIVE, NOBODY, Seating
from impala.environments.games.table import Script, Table, Turn, Turns
from impala.environments.sheet import RowStatus, Sheet, check_shapes, store
from impala.environments.video import Film
from impala.spaces import flat_mask
from impala.trajectory import Nest

_CONTINUES = RowStatus.CONTINUES.value


@dataclasses.dataclass(slots=True)
class _Seat:
    player: int
    policy: int
    row: int = -1
    script: Script | None = None
    is_playing: bool = False
    has_left: bool = False
    total: float = 0.0
    moves: int = 0


class Match:
    """The others play on when the learner has left, unless that has settled the outcome.

    Args:
        place: The table's index in its worker, which gives it its rows in each of `sheets`.
        side: The seats that the learner takes, unless it is its own opponent.
        order: The league's count of draws, which says who the archive's opponent is.
    """

    def __init__(
        self,
        table: Table,
        seating: Seating,
        sheets: Sequence[Sheet],
        place: int,
        side: Sequence[int],
        opponent: Opponent,
        order: int,
        random: np.random.Generator,
        film: Film | None,
    ) -> None:
        self.opponent, self.order = opponent, order
        self.is_over = False
        self._table, self._seating, self._sheets, self._film = table, seating, sheets, film
        other = seating.player_for(opponent, order)
        self._seats = [
            _Seat(LIVE if seat in side else other, policy)
            for seat, policy in enumerate(seating.policy_of)
        ]
        self._learners = [seat for seat in self._seats if seat.player == LIVE]
        # The learner's seats take the first rows, so their unrolls never wait out a whole game.
        for policy, sheet in enumerate(sheets):
            own = [seat for seat in self._seats if seat.policy == policy and seat.player != NOBODY]
            own.sort(key=lambda seat: seat.player)
            for row, seat in enumerate(own, place * sheet.rows_in_a_game):
                seat.row = row
        for index, spaces in enumerate(seating.roster.spaces.values()):
            if self._seats[index].player == NOBODY:
                self._seats[index].script = table.script(opponent.name, index, spaces, random)
        self._scripted: dict[int, Nest] = {}
        self._asked: list[int] = []

    def begin(self) -> None:
        self._play_until_asked(self._table.reset())

    def advance(self, actions: Sequence[Sequence[Nest]]) -> None:
        """Takes each sheet's actions by row, of which only those that were asked for count."""
        moves = self._scripted
        for index in self._asked:
            seat = self._seats[index]
            moves[index] = actions[seat.policy][seat.row]
        self._play_until_asked(self._table.advance(moves))

    def result(self) -> dict[str, Any]:
        """Returns the fields of a `pool.Episode` that are the game's."""
        own = statistics.fmean(seat.total for seat in self._learners)
        outcome = None
        others = [
            statistics.fmean(self._seats[index].total for index in side)
            for side in self._seating.roster.sides
            if self._seats[side[0]].player != LIVE
        ]
        if self.opponent.kind is not Kind.LIVE and others:
            outcome = "win" if own > max(others) else "loss" if own < max(others) else "tie"
        seats = zip(self._seating.roster.spaces, self._seats, strict=True)
        return {
            "episode_return": own,
            "length": max(seat.moves for seat in self._learners),
            "seats": {name: (s.total, s.moves) for name, s in seats if s.player == LIVE},
            "opponent": self.opponent.name,
            "draw": self.order if self.opponent.kind is Kind.ARCHIVE else None,
            "outcome": outcome,
        }

    def _play_until_asked(self, turns: Turns) -> None:
        while True:
            if self._film:
                self._film.add(self._table.picture())
            self._scripted, self._asked = {}, []
            for index, turn in turns.items():
                self._take(index, turn)
            has_movers = self._asked or self._scripted
            # Several other sides may yet all tie, which ratings against frozen copies must count.
            plays_on = len(self._table.sides) > 2 and self.opponent.kind is not Kind.SCRIPT
            has_left = all(seat.has_left for seat in self._learners)
            is_settled = self._table.leaving_settles and has_left and not plays_on
            self.is_over = not has_movers or is_settled
            if self.is_over or self._asked:
                return
            turns = self._table.advance(self._scripted)

    def _take(self, index: int, turn: Turn) -> None:
        seat = self._seats[index]
        if not math.isfinite(turn.reward):
            raise FloatingPointError(f"The game gave a NaN or infinite reward: {turn.reward}")
        seat.total += float(turn.reward)
        seat.has_left = turn.terminated or turn.truncated
        if seat.script:
            if not seat.has_left:
                self._scripted[index] = seat.script(turn)
            return
        if seat.is_playing or not seat.has_left:
            self._show(seat, turn)
        seat.is_playing = not seat.has_left
        if seat.is_playing:
            seat.moves += 1
            self._asked.append(index)

    def _show(self, seat: _Seat, turn: Turn) -> None:
        sheet, row = self._sheets[seat.policy], seat.row
        step = sheet.step
        if not seat.is_playing:
            check_shapes(step.observation, turn.observation)
        if turn.observation is not None:
            store(step.observation, row, turn.observation)
        if step.action_mask.shape[1]:
            has_mask = turn.action_mask is not None
            step.action_mask[row] = flat_mask(turn.action_mask) if has_mask else True
        step.reward[row], step.bonus[row] = turn.reward, turn.bonus * self._seating.shaping
        step.first[row], step.valid[row] = not seat.is_playing, seat.is_playing
        step.terminated[row] = turn.terminated
        step.truncated[row] = turn.truncated and not turn.terminated
        if not seat.has_left:
            sheet.player[row] = seat.player
        if seat.player == LIVE:
            sheet.status[row] = _CONTINUES
