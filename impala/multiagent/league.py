"""Self-play's archive of frozen copies: adding and dropping them, sampling one, and ratings."""

import collections
import statistics
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from impala.actors.curriculum import Curriculum, CurriculumState, Line
from impala.config.opponents import OpponentKind
from impala.multiagent import schemes
from impala.multiagent.host import GameEpisode, GamePool, Seating
from impala.specs.trajectory import Episode, Weights
from impala.workers.step_buffer import LIVE

if TYPE_CHECKING:
    from impala.actors.source import LocalSource, TrajectorySource

# PSRO archives a learner that takes this share of the points, as in a duel, in this many games.
_QUALIFYING_SHARE, _QUALIFYING_GAMES = 0.7, 100
_ELO_STEP = 2.0  # Games are plentiful, so each counts for little.
_DRAWS_REMEMBERED = 3  # A draw's games have all been reported by the end of the second after it.

# Plays one copy against each of the others, and returns its shares of the points.
Referee = Callable[[Weights, Sequence[Weights]], list[float]]


class GamesAbandoned(Exception):
    """What a referee raises when the run is to stop."""


class ArchivedPolicy(NamedTuple):
    """One frozen copy of the learner, in the archive."""

    frames: int
    rating: float  # The learner's, when this copy was made.
    scores: dict[str, float]  # Against older members, by their frames. Only PSRO needs them.
    weights: Weights


class LeagueSettings(NamedTuple):
    num_actors: int
    delta: float
    archive_every: int
    archive_size: int


class League(Curriculum):
    """Samples the opponents of self-play from an archive of the learner's past weights.

    One sampled copy is the opponent in all new games, until `num_actors` of them have ended.
    """

    log_name = "archive.jsonl"

    def __init__(
        self,
        seating: Seating,
        settings: LeagueSettings,
        seed: int,
        stored: CurriculumState,
        referee: Referee,
    ) -> None:
        self._opponent_id = 0
        self._seating, self._settings, self._referee = seating, settings, referee
        (self._scheme,) = seating.of_kind(OpponentKind.ARCHIVE)
        self._sides = len(seating.roster.sides)
        self._random = np.random.default_rng(seed)
        self._rating: float = stored.facts.get("rating", 0.0)
        self._members = [
            ArchivedPolicy(**facts, weights=weights)
            for facts, weights in zip(stored.facts.get("members", ()), stored.archive, strict=True)
        ]
        self._recent: collections.deque[float] = collections.deque(maxlen=_QUALIFYING_GAMES)
        self._drawn: dict[int, ArchivedPolicy] = {}
        self._games_of_draw = 0

    def begin(self, frames: int, live_weights: Callable[[], Weights]) -> None:
        self._frames, self._live_weights = frames, live_weights
        self._members = self._members or [self._present()]
        self._settle()

    def observe(self, frames: int, episodes: Sequence[Episode], gradient: float) -> Line | None:
        self._frames = frames
        for episode in episodes:
            if isinstance(episode, GameEpisode) and episode.opponent_id is not None:
                self._games_of_draw += episode.opponent_id == self._opponent_id
                self._rate(
                    self._drawn[episode.opponent_id], schemes.points(episode.outcome, self._sides)
                )
        is_due = frames - self._members[-1].frames >= self._settings.archive_every
        if not is_due or (self._scheme.name == "psro" and not self._qualifies()):
            return None
        self._members.append(self._present())
        try:
            self._settle()
        except GamesAbandoned:
            self._members.pop()  # Without its scores, it would have no chance of a draw.
            return None
        self._recent.clear()
        members = [member.frames for member in self._members]
        return {"rating": self._rating, "members": members, "chances": self._chances.tolist()}

    def apply(self, source: "TrajectorySource") -> None:
        actor = cast("LocalSource", source).actor  # A fleet plays no archive.
        pool = cast(GamePool, actor.pool)
        if self._drawn:
            # The network that is to hold the next opponent must be out of play.
            is_free = min(pool.oldest_opponent_ids) >= self._opponent_id
            if not is_free or self._games_of_draw < self._settings.num_actors:
                return
            self._opponent_id += 1
        index = self._random.choice(len(self._chances), p=self._chances)
        member = self._members[index] if index < len(self._members) else self._present()
        player = self._seating.player_for(self._scheme, self._opponent_id)
        for rows, weights in zip(actor.rows.values(), member.weights.values(), strict=True):
            rows.networks[player - LIVE].load_weights(weights)
        self._drawn[self._opponent_id], self._games_of_draw = member, 0
        self._drawn.pop(self._opponent_id - _DRAWS_REMEMBERED, None)
        pool.opponent_id = self._opponent_id

    def describe(self, episode: Episode) -> Line:
        opponent_id = cast(GameEpisode, episode).opponent_id
        return {} if opponent_id is None else {"opponent_frames": self._drawn[opponent_id].frames}

    def scalars(self) -> dict[str, float]:
        return {"rating": self._rating, "archive_size": len(self._members)}

    def state(self) -> CurriculumState:
        members = [
            {"frames": member.frames, "rating": member.rating, "scores": member.scores}
            for member in self._members
        ]
        archive = [member.weights for member in self._members]
        return CurriculumState({"rating": self._rating, "members": members}, archive)

    def _present(self) -> ArchivedPolicy:
        return ArchivedPolicy(self._frames, self._rating, {}, self._live_weights())

    def _rate(self, opponent: ArchivedPolicy, points: float) -> None:
        self._recent.append(points)
        # A copy of the present has the learner's own rating, so playing it would only add drift.
        if opponent.frames <= self._members[-1].frames:
            odds_against = (self._sides - 1) * 10 ** ((opponent.rating - self._rating) / 400)
            expected = 1 / (1 + odds_against)
            self._rating += _ELO_STEP * (points - expected)

    def _qualifies(self) -> bool:
        if len(self._recent) < _QUALIFYING_GAMES:
            return False
        return schemes.as_duel(statistics.fmean(self._recent), self._sides) >= _QUALIFYING_SHARE

    def _settle(self) -> None:
        """Brings the archive within its bound, and works out each member's chance of a draw."""
        while True:
            self._chances = self._weigh()
            if len(self._members) <= self._settings.archive_size:
                return
            if self._scheme.name == "psro":
                del self._members[np.argmin(self._chances[:-1])]
            else:  # The one that leaves the smallest gap, so that the rest span the whole run.
                frames = np.array([member.frames for member in self._members])
                del self._members[1 + np.argmin(frames[2:] - frames[:-2])]

    def _weigh(self) -> np.ndarray:
        members, name = self._members, self._scheme.name
        if name != "psro":
            return schemes.delta_chances(len(members), self._settings.delta, name == "delta_limit")
        scores = np.full((len(members), len(members)), 0.5)
        for index, member in enumerate(members):
            older = {str(other.frames): other.weights for other in members[:index]}
            if unmet := [key for key in older if key not in member.scores]:
                shares = self._referee(member.weights, [older[key] for key in unmet])
                member.scores.update(zip(unmet, shares, strict=True))
            scores[index, :index] = [schemes.as_duel(member.scores[k], self._sides) for k in older]
            scores[:index, index] = 1 - scores[index, :index]
        return schemes.nash_mixture(scores)
