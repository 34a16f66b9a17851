"""Gives a run the teacher or the league that its settings ask for."""

import functools
import statistics
from collections.abc import Callable, Sequence

from impala.actors.guide import Guide, GuideState, Weights
from impala.actors.league import GamesAbandoned, League
from impala.actors.schemes import points
from impala.actors.teacher import Curriculum
from impala.environments.games.opponents import Kind, Opponent
from impala.runs import evaluation
from impala.runs.evaluation import Purpose
from impala.runs.games import Rival
from impala.runs.setup import Setup

_GAMES_A_PAIR = 10


def choose_guide(setup: Setup, seed: int, stops: Callable[[], bool] = lambda: False) -> Guide:
    """`stops` cuts short the games in which a league compares its members."""
    stored = setup.checkpoint.guide if setup.checkpoint else GuideState()
    if setup.seating and setup.seating.of_kind(Kind.ARCHIVE):
        referee = functools.partial(_referee, setup, stops)
        return League(setup.seating, setup.config, seed, stored, referee)
    if setup.config.progress_signal != "none":
        return Curriculum(setup.levels.names, setup.config, seed, stored)
    return Guide(stored)


def _referee(
    setup: Setup, stops: Callable[[], bool], weights: Weights, others: Sequence[Weights]
) -> list[float]:
    assert setup.seating is not None
    opponents = [Opponent(str(index), Kind.RIVAL) for index in range(len(others))]
    contest = setup._replace(
        config=setup.config.replace(mode="test", test_num_episodes=_GAMES_A_PAIR, greedy=False),
        seating=setup.seating._replace(opponents=opponents),
        rivals=[Rival(setup.config, other) for other in others],
    )
    seeds = (Purpose.LEAGUE, len(others))
    if (played := evaluation.play(contest, weights, lambda *_: not stops(), seeds)) is None:
        raise GamesAbandoned
    games = played.episodes
    sides = len(setup.seating.roster.sides)
    return [
        statistics.fmean(points(game.outcome, sides) for game in games if game.opponent == name)
        for name, *_ in opponents
    ]
