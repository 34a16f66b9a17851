"""Games in a worker process: who plays which seat, the host that steps them, and its pool."""

import contextlib
import dataclasses
import functools
import math
import random
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from impala.config.opponents import Opponent, OpponentKind
from impala.environments.base import EnvMaker
from impala.environments.games.base import MultiAgentEnv, Script, Turn, Turns, role_of
from impala.environments.video import Recording, VideoRecorder
from impala.errors import UserError
from impala.py_process import PyProcess
from impala.py_process.heartbeat import own_heartbeat
from impala.specs.spaces import Spaces
from impala.specs.trajectory import DEFAULT_POLICY, Episode, Nest
from impala.specs.values import non_finite
from impala.workers.hosts import Assignment, Host, Hosted
from impala.workers.pool import EnvironmentPool
from impala.workers.probe import ProbeSettings
from impala.workers.step_buffer import LIVE, NOBODY, CheckedWriter, RowStatus, StepBuffer, Write

# The networks that hold archived copies. New games meet one, while games against the other end.
ARCHIVE_NETWORKS = 2

_IDLE, _CONTINUES, _STARTS, _ = map(int, RowStatus)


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
    recording: Recording | None = None

    def of_kind(self, kind: OpponentKind) -> list[Opponent]:
        return [opponent for opponent in self.opponents if opponent.kind is kind]

    def rows_in_a_game(self, policy: int) -> int:
        """Returns how many of a game's seats this policy may play. Scripted seats need no rows."""
        only_scripts = len(self.of_kind(OpponentKind.SCRIPT)) == len(self.opponents)
        groups = self.roster.sides if only_scripts else [range(len(self.policy_of))]
        return max(sum(self.policy_of[seat] == policy for seat in group) for group in groups)

    def player_for(self, opponent: Opponent, opponent_id: int) -> int:
        """Returns the network that plays it, in the order: live, other runs, archived copies."""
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


@dataclasses.dataclass(eq=False)
class Match:
    """One game in play: its seats, their scripts and totals, and the rows that hold their turns.

    The others play on when the learner has left, unless that has settled the outcome.
    """

    game: MultiAgentEnv
    seating: Seating
    buffers: Sequence[StepBuffer]
    checkers: Sequence[CheckedWriter]
    index_in_worker: int  # Gives the game its rows in each of `buffers`.
    side: Sequence[int]  # The seats that the learner takes, unless it is its own opponent.
    opponent: Opponent
    opponent_id: int  # Says which network plays an opponent from the archive.
    random: np.random.Generator  # For the scripts.
    recorder: VideoRecorder | None
    limit: int | None  # The game is truncated when a seat with so many moves is to move again.

    def __post_init__(self) -> None:
        game, seating, opponent = self.game, self.seating, self.opponent
        self.is_over = self._is_cut = False
        other = seating.player_for(opponent, self.opponent_id)
        self._seats = [
            _Seat(LIVE if seat in self.side else other, policy)
            for seat, policy in enumerate(seating.policy_of)
        ]
        self._learners = [seat for seat in self._seats if seat.player == LIVE]
        # The learner's seats take the first rows, so their unrolls never wait out a whole game.
        for policy, buffer in enumerate(self.buffers):
            own = [seat for seat in self._seats if seat.policy == policy and seat.player != NOBODY]
            own.sort(key=lambda seat: seat.player)
            for row, seat in enumerate(own, self.index_in_worker * buffer.seats):
                seat.row = row
        for index, spaces in enumerate(seating.roster.spaces.values()):
            if (seat := self._seats[index]).player == NOBODY:
                seat.script = game.script(opponent.name, index, spaces, self.random)
            else:
                space = game.observation_spaces[index]
                seat.write = self.checkers[seat.policy].writer(seat.row, space)
        self._scripted: dict[int, Nest] = {}
        self._asked: list[int] = []

    def advance(self, actions: Sequence[Sequence[Nest]]) -> None:
        """Takes each buffer's actions by row, of which only those that were asked for count."""
        moves = self._scripted
        for index in self._asked:
            seat = self._seats[index]
            moves[index] = actions[seat.policy][seat.row]
        self.play_until_asked(self.game.advance(moves))

    def result(self, row: int) -> GameEpisode:
        own = statistics.fmean(seat.total for seat in self._learners)
        outcome = None
        others = [
            statistics.fmean(self._seats[index].total for index in side)
            for side in self.seating.roster.sides
            if self._seats[side[0]].player != LIVE
        ]
        if self.opponent.kind is not OpponentKind.LIVE and others:
            outcome = "win" if own > max(others) else "loss" if own < max(others) else "tie"
        seats = zip(self.seating.roster.spaces, self._seats, strict=True)
        return GameEpisode(
            row=row,
            level=0,
            episode_return=own,
            length=(self._is_cut and self.limit) or max(seat.moves for seat in self._learners),
            info={},
            seats={name: (s.total, s.moves) for name, s in seats if s.player == LIVE},
            opponent=self.opponent.name,
            opponent_id=self.opponent_id if self.opponent.kind is OpponentKind.ARCHIVE else None,
            outcome=outcome,
        )

    def play_until_asked(self, turns: Turns) -> None:
        """Lets scripts move until a network has to choose an action, or the game is over."""
        while True:
            if self.recorder:
                self.recorder.add(self.game.picture())
            self._scripted, self._asked = {}, []
            if self.limit:
                turns = self._within_limit(turns)
            for index, turn in turns.items():
                self._take(index, turn)
            has_movers = self._asked or self._scripted
            # Several other sides may yet all tie, which ratings against frozen copies must count.
            plays_on = len(self.game.sides) > 2 and self.opponent.kind is not OpponentKind.SCRIPT
            has_left = all(seat.has_left for seat in self._learners)
            is_settled = self.game.leaving_settles and has_left and not plays_on
            self.is_over = not has_movers or is_settled
            if self.is_over or self._asked:
                return
            turns = self.game.advance(self._scripted)

    def _within_limit(self, turns: Turns) -> Turns:
        moves = (self._seats[index].moves for index, turn in turns.items() if not turn.has_left)
        if not any(count == self.limit for count in moves):
            return turns
        self._is_cut, turns = True, self.game.waiting() | turns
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
            self._write(seat, turn)
        seat.is_playing = not seat.has_left
        if seat.is_playing:
            self._asked.append(index)

    def _write(self, seat: _Seat, turn: Turn) -> None:
        buffer, row = self.buffers[seat.policy], seat.row
        step, observation, mask = buffer.step, turn.observation, turn.action_mask
        if not (turn.terminated or (turn.truncated and observation is None)):
            seat.write(observation)
        if step.action_mask.size:
            step.action_mask[row] = True
        elif isinstance(observation, dict) and mask is observation.get("action_mask"):
            mask = None  # The network reads it there.
        if mask is not None and not turn.terminated:
            self.checkers[seat.policy].write_mask(row, mask)
        step.reward[row], step.bonus[row] = turn.reward, turn.bonus * self.seating.shaping
        step.first[row], step.valid[row] = not seat.is_playing, seat.is_playing
        step.terminated[row] = turn.terminated
        step.truncated[row] = turn.truncated and not turn.terminated
        if not seat.has_left:
            buffer.player[row] = seat.player
        if seat.player == LIVE:
            buffer.status[row] = _CONTINUES


class GameHost(Host):
    """Steps games, with a row for each seat. In a test, a plan lists opponents, not levels."""

    def __init__(self, assignment: Assignment, seating: Seating) -> None:
        super().__init__(assignment)
        self._seating = seating
        self._draws = random.Random(self._seed)
        self._for_scripts = np.random.default_rng(self._seed)
        self._awaits_first_step = [np.ones(len(buffer.status), bool) for buffer in self._buffers]
        self._recorders: dict[int, VideoRecorder] = {}  # By the row of the game's plan.
        self._opponent_id = 0
        self._oldest_opponent_id: int | None = None
        self._for_each(range(len(self._hosted)), self._prepare)

    def _advance(self, actions: Sequence[np.ndarray], opponent_id: Any = None) -> None:
        self._opponent_id = int(opponent_id or 0)
        self._actions, parts = [], iter(actions)
        for buffer in self._buffers:
            # Copies, since a turn-based game may keep an action until the others have moved.
            own = [next(parts).copy() for _ in buffer.last_actions]
            for stored, values in zip(buffer.last_actions, own, strict=True):
                stored[buffer.player != NOBODY] = values[buffer.player != NOBODY]
            self._actions.append(buffer.by_row(own))
            buffer.status[:], buffer.player[:] = _IDLE, NOBODY
        self._for_each(range(len(self._hosted)), self._move)
        self._fail_bad_values()
        matches = [hosted.playing for hosted in self._hosted]
        self._for_each((i for i, one in enumerate(matches) if one and one.is_over), self._finish)
        for buffer, is_new in zip(self._buffers, self._awaits_first_step, strict=True):
            starts = is_new & (buffer.status != _IDLE)
            buffer.status[starts], is_new[starts] = _STARTS, False
        if opponent_id is not None and self._oldest_opponent_id != self._opponent_id:
            self._report_oldest_opponent()

    def _prepare(self, index: int) -> MultiAgentEnv:
        hosted = self._hosted[index]
        if hosted.environment is None:
            self._build(index, level=0)
            if recording := self._seating.recording:
                seed = self._assignment.seeds.for_row(hosted.plan.row, hosted.builds)
                rate = cast(MultiAgentEnv, hosted.environment).steps_per_second
                self._recorders[hosted.plan.row] = VideoRecorder(recording, str(seed), rate)
        return hosted.environment

    def _move(self, index: int) -> None:
        hosted, seating = self._hosted[index], self._seating
        if hosted.playing:
            return hosted.playing.advance(self._actions)
        if hosted.plan.repeats:
            shares = [opponent.share for opponent in seating.opponents]
            opponent = self._draws.choices(seating.opponents, shares)[0]
        elif (number := hosted.plan.level(hosted.episodes_done)) is not None:
            opponent = seating.opponents[number]
        else:
            return
        game, sides = self._prepare(index), seating.roster.sides
        hosted.playing = Match(
            game,
            seating,
            self._buffers,
            self._checkers,
            index,
            sides[(hosted.plan.start + hosted.episodes_done) % len(sides)],
            opponent,
            self._opponent_id,
            self._for_scripts,
            self._recorders.get(hosted.plan.row),
            self._settings.max_episode_steps,
        )
        turns = game.reset()
        self.report_playing(hosted.plan.row, 0, opponent.name)
        hosted.playing.play_until_asked(turns)

    def _finish(self, index: int) -> None:
        hosted = self._hosted[index]
        result = hosted.playing.result(hosted.plan.row)
        if recorder := self._recorders.get(result.row):
            label = f"{'-'.join(result.seats)}-against-{result.opponent}"
            recorder.finish(label, result.episode_return)
        self.report("episodes", result.values())
        self.report_playing(result.row)
        hosted.episodes_done += 1
        hosted.playing = None

    def _report_oldest_opponent(self) -> None:
        """Tells the league when an archived copy is no longer played, and so may be replaced."""
        matches = (hosted.playing for hosted in self._hosted if hosted.playing)
        ids = (one.opponent_id for one in matches if one.opponent.kind is OpponentKind.ARCHIVE)
        if (oldest := min(ids, default=self._opponent_id)) != self._oldest_opponent_id:
            self._oldest_opponent_id = oldest
            self.report("oldest_opponent_id", oldest)

    def _fail(self, index: int, error: Exception) -> None:
        super()._fail(index, error)
        for buffer, is_new in zip(self._buffers, self._awaits_first_step, strict=True):
            is_new[index * buffer.seats : (index + 1) * buffer.seats] = True

    def _discard(self, hosted: Hosted) -> None:
        if recorder := self._recorders.pop(hosted.plan.row, None):
            with contextlib.suppress(Exception):  # The game must still be closed.
                recorder.close()
        super()._discard(hosted)


class GamePool(EnvironmentPool):
    """A pool of `GameHost`s.

    Attributes:
        opponent_id: With a league, the number of the opponent that new games meet.
        oldest_opponent_ids: By worker, the oldest of those that it may still be playing.
    """

    _episode_type = GameEpisode

    def __init__(self, seating: Seating, *arguments: Any) -> None:
        super().__init__(GameHost, *arguments)
        self._seating = seating
        self.opponent_id = 0 if seating.of_kind(OpponentKind.ARCHIVE) else None
        self.oldest_opponent_ids = [0] * len(self._plans)

    def step_argument(self, workers: np.ndarray) -> np.ndarray | None:
        if self.opponent_id is None:
            return None
        return np.full(len(workers), self.opponent_id, np.int32)

    def _read_events(self, worker: int, events: dict[str, list]) -> None:
        super()._read_events(worker, events)
        for oldest in events.get("oldest_opponent_id", ()):
            self.oldest_opponent_ids[worker] = oldest

    def _new_process(self, assignment: Assignment) -> PyProcess:
        return PyProcess(GameHost, assignment, self._seating)
