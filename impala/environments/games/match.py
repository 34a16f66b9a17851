"""One game in play: its seats, their scripts and totals, and the rows that show their turns."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from impala.environments.checker import Checker, Write
from impala.environments.games.opponents import Kind, Opponent
from impala.environments.games.seating import LIVE, NOBODY, Seating
from impala.environments.games.table import Script, Table, Turn, Turns
from impala.environments.sheet import RowStatus, Sheet
from impala.environments.video import Film
from impala.spaces import non_finite
from impala.trajectory import Nest

_CONTINUES = RowStatus.CONTINUES.value


@dataclasses.dataclass(slots=True)
class _Seat:
    player: int
    policy: int
    row: int = -1
    write: Write = dataclasses.field(init=False)  # Stores its observations, if it has a row.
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
        limit: The game is truncated when a seat that has made so many moves is to move again.
    """

    def __init__(
        self,
        table: Table,
        seating: Seating,
        sheets: Sequence[Sheet],
        checkers: Sequence[Checker],
        place: int,
        side: Sequence[int],
        opponent: Opponent,
        order: int,
        random: np.random.Generator,
        film: Film | None,
        limit: int | None,
    ) -> None:
        self.opponent, self.order = opponent, order
        self.is_over = self._is_cut = False
        self._checkers, self._limit = checkers, limit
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
            if (seat := self._seats[index]).player == NOBODY:
                seat.script = table.script(opponent.name, index, spaces, random)
            else:
                seat.write = checkers[seat.policy].writer(seat.row, table.observation_spaces[index])
        self._scripted: dict[int, Nest] = {}
        self._asked: list[int] = []

    def begin(self, turns: Turns) -> None:
        """Takes what the table's `reset` gave."""
        self._play_until_asked(turns)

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
            "length": self._limit if self._is_cut else max(seat.moves for seat in self._learners),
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
            if self._limit:
                turns = self._within_limit(turns)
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

    def _within_limit(self, turns: Turns) -> Turns:
        moves = (self._seats[index].moves for index, turn in turns.items() if not turn.has_left)
        if not any(count == self._limit for count in moves):
            return turns
        self._is_cut, turns = True, self._table.waiting() | turns
        return {index: turn._replace(truncated=True) for index, turn in turns.items()}

    def _take(self, index: int, turn: Turn) -> None:
        seat = self._seats[index]
        if not math.isfinite(turn.reward):
            raise non_finite("reward", turn.reward)
        seat.total += float(turn.reward)
        seat.has_left = turn.has_left
        seat.moves += not seat.has_left
        if seat.script:
            if not seat.has_left:
                self._scripted[index] = seat.script(turn)
            return
        if seat.is_playing or not seat.has_left:
            self._show(seat, turn)
        seat.is_playing = not seat.has_left
        if seat.is_playing:
            self._asked.append(index)

    def _show(self, seat: _Seat, turn: Turn) -> None:
        sheet, row = self._sheets[seat.policy], seat.row
        step, observation, mask = sheet.step, turn.observation, turn.action_mask
        if not (turn.terminated or (turn.truncated and observation is None)):
            seat.write(observation)
        if step.action_mask.size:
            step.action_mask[row] = True
        elif isinstance(observation, dict) and mask is observation.get("action_mask"):
            mask = None  # The network reads it there.
        if mask is not None and not turn.terminated:
            self._checkers[seat.policy].write_mask(row, mask)
        step.reward[row], step.bonus[row] = turn.reward, turn.bonus * self._seating.shaping
        step.first[row], step.valid[row] = not seat.is_playing, seat.is_playing
        step.terminated[row] = turn.terminated
        step.truncated[row] = turn.truncated and not turn.terminated
        if not seat.has_left:
            sheet.player[row] = seat.player
        if seat.player == LIVE:
            sheet.status[row] = _CONTINUES
