"""Hosts a worker's games: picks each one's opponent and sides, and rebuilds any that raises."""

import contextlib
import dataclasses
import random
from collections.abc import Sequence

import numpy as np

from impala.environments.games.match import Match
from impala.environments.games.opponents import Kind
from impala.environments.games.seating import NOBODY
from impala.environments.games.table import Table
from impala.environments.host import Assignment, Host
from impala.environments.plan import RowPlan
from impala.environments.sheet import RowStatus
from impala.environments.video import Film
from impala.py_process.pulse import own_pulse

_IDLE, _STARTS = RowStatus.IDLE.value, RowStatus.STARTS.value


@dataclasses.dataclass(slots=True)
class _Place:
    plan: RowPlan
    games_done: int
    builds: int = 0
    table: Table | None = None
    match: Match | None = None
    film: Film | None = None


class GameHost(Host):
    """A row shows only its own seat's turns. In a test, a plan's levels are its opponents."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        assert assignment.seating is not None
        self._seating = assignment.seating
        self._places = list(map(_Place, assignment.plans, assignment.episodes_done))
        seed = assignment.seeds.for_row(assignment.plans[0].row, builds=0)
        self._draws, self._for_scripts = random.Random(seed), np.random.default_rng(seed)
        self._has_no_past = [np.ones(len(sheet.status), bool) for sheet in self._sheets]
        self._oldest_order: int | None = None
        for index in range(len(self._places)):
            try:
                self._build(index)
            except Exception as error:
                self._fail(index, error)

    def close(self) -> None:
        for place in self._places:
            self._discard(place)

    def _advance(self, actions: Sequence[np.ndarray]) -> None:
        by_row, parts = [], iter(actions)
        for sheet in self._sheets:
            # Copies, since a turn-based game may keep an action until the others have moved.
            own = [next(parts).copy() for _ in sheet.last_actions]
            for stored, values in zip(sheet.last_actions, own, strict=True):
                stored[sheet.player != NOBODY] = values[sheet.player != NOBODY]
            by_row.append(sheet.by_row(own))
            sheet.status[:], sheet.player[:] = _IDLE, NOBODY
        beat = own_pulse().beat
        for index, place in enumerate(self._places):
            try:
                beat(index)
                if place.match:
                    place.match.advance(by_row)
                else:
                    self._begin(index)
            except Exception as error:
                self._fail(index, error)
        self._fail_bad_games()
        for index, place in enumerate(self._places):
            if place.match and place.match.is_over:
                try:
                    beat(index)
                    self._finish(place, place.match)
                except Exception as error:
                    self._fail(index, error)
        for sheet, has_no_past in zip(self._sheets, self._has_no_past, strict=True):
            starts = has_no_past & (sheet.status != _IDLE)
            sheet.status[starts], has_no_past[starts] = _STARTS, False
        if self._order is not None:
            self._report_oldest_order(self._order)

    def _build(self, index: int) -> Table:
        place = self._places[index]
        if place.table is None:
            place.builds += 1
            own_pulse().beat_for_start_up(index)
            seed = self._assignment.seeds.for_row(place.plan.row, place.builds)
            place.table = self._assignment.recipes[0].build(seed)
            if self._seating.videos:
                place.film = Film(self._seating.videos, str(seed))
        return place.table

    def _begin(self, index: int) -> None:
        place, seating = self._places[index], self._seating
        if place.plan.repeats:
            shares = [opponent.share for opponent in seating.opponents]
            opponent = self._draws.choices(seating.opponents, shares)[0]
        elif (number := place.plan.level(place.games_done)) is not None:
            opponent = seating.opponents[number]
        else:
            return
        sides = seating.roster.sides
        side = sides[(place.plan.start + place.games_done) % len(sides)]
        table, order = self._build(index), self._order or 0
        place.match = Match(
            table,
            seating,
            self._sheets,
            self._checkers,
            index,
            side,
            opponent,
            order,
            self._for_scripts,
            place.film,
            self._assignment.max_episode_steps,
        )
        turns = table.reset()
        self.report_playing(place.plan.row, 0, opponent.name)
        place.match.begin(turns)

    def _finish(self, place: _Place, match: Match) -> None:
        result = match.result()
        if place.film:
            label = f"{'-'.join(result['seats'])}-against-{match.opponent.name}"
            place.film.finish(label, result["episode_return"])
        self.report("episodes", {"row": place.plan.row, "level": 0, "info": {}, **result})
        self.report_playing(place.plan.row, None)
        place.games_done += 1
        place.match = None

    def _report_oldest_order(self, order: int) -> None:
        """Tells the league when a frozen copy is no longer played, and so may be replaced."""
        if self._oldest_order != order:
            matches = (place.match for place in self._places if place.match)
            playing = [match.order for match in matches if match.opponent.kind is Kind.ARCHIVE]
            if (oldest := min(playing, default=order)) != self._oldest_order:
                self._oldest_order = oldest
                self.report("oldest_order", oldest)

    def _fail_bad_games(self) -> None:
        for sheet, checker in zip(self._sheets, self._checkers, strict=True):
            for row, error in checker.take_faults().items():
                # One fault for each game, however many of its seats saw the value.
                if self._places[index := row // sheet.rows_in_a_game].match:
                    self._fail(index, error)

    def _fail(self, index: int, error: Exception) -> None:
        """The next step builds the game again."""
        place = self._places[index]
        self._report_fault(place.plan.row, 0, error)
        for sheet, has_no_past in zip(self._sheets, self._has_no_past, strict=True):
            rows = slice(index * sheet.rows_in_a_game, (index + 1) * sheet.rows_in_a_game)
            sheet.status[rows], sheet.player[rows], has_no_past[rows] = _IDLE, NOBODY, True
        self._discard(place)

    @staticmethod
    def _discard(place: _Place) -> None:
        for close in [part.close for part in (place.film, place.table) if part]:
            # A broken simulator often cannot close, and the others still have to.
            with contextlib.suppress(Exception):
                close()
        place.table = place.match = place.film = None
