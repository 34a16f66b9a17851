"""The league's arithmetic, without workers."""

from types import SimpleNamespace

import numpy as np
import pytest

from impala import Config
from impala.actors.curriculum import CurriculumState
from impala.config.opponents import parse_opponents
from impala.multiagent import schemes
from impala.multiagent.host import GameEpisode, Roster, Seating
from impala.multiagent.league import League


def test_delta_schemes_weigh_the_archive_and_the_present():
    np.testing.assert_allclose(schemes.delta_chances(3, 0, limit=False), [0.25] * 4)
    np.testing.assert_allclose(schemes.delta_chances(3, 0.5, limit=False), [0, 0, 0.5, 0.5])
    np.testing.assert_allclose(schemes.delta_chances(3, 1, limit=True), [0, 0, 0, 1])
    np.testing.assert_allclose(schemes.delta_chances(2, 0, limit=True), np.array([4, 9, 36]) / 49)


def test_the_nash_mixture_of_weighted_rock_paper_scissors_ignores_a_loser():
    payoffs = np.array([[0, -1, 2, 1], [1, 0, -1, 1], [-2, 1, 0, 1], [-1, -1, -1, 0]])
    mixture = schemes.nash_mixture(0.5 + payoffs / 4)
    np.testing.assert_allclose(mixture, [0.25, 0.5, 0.25, 0], atol=1e-9)


def run_league(scheme, *outcomes, sides=2):
    """The learner's weights are its frame count, and a newer copy always beats an older."""
    config = Config(archive_every=10, archive_size=4, num_actors=1)
    seating = Seating(
        Roster({}, [[seat] for seat in range(sides)]), [0] * sides, parse_opponents([scheme])
    )
    league = League(seating, config, 0, CurriculumState(), lambda _, older: [1.0] * len(older))
    loaded, now = [], [0]
    network = SimpleNamespace(load_weights=loaded.append)
    pool = SimpleNamespace(oldest_opponent_ids=[np.inf])
    rows = {"default": SimpleNamespace(networks=[None, network, network])}
    league.begin(0, lambda: {"default": {"frames": now[0]}})
    for frames in range(1, 101):
        league.apply(SimpleNamespace(actor=SimpleNamespace(rows=rows, pool=pool)))
        now[0] = frames
        games = [GameEpisode(0, 0, 0.0, 1, {}, {}, scheme, pool.opponent_id, o) for o in outcomes]
        assert league.describe(games[0]) == {"opponent_frames": loaded[-1]["frames"]}
        league.observe(frames, games * 10, 0.0)
    members = [member["default"]["frames"] for member in league.state().archive]
    return members, league.scalars()["rating"], loaded[-1]["frames"]


def test_an_archive_is_bounded_and_spans_the_run():
    members, rating, _ = run_league("delta_uniform", "win")
    assert (len(members), members[0], members[-1]) == (4, 0, 100)
    assert max(np.diff(members)) <= 50
    assert rating > 100 and run_league("delta_uniform", "loss")[1] < -100


def test_psro_archives_only_a_winner_and_plays_the_strongest():
    assert run_league("psro", "tie")[0] == [0]
    members, _, last_opponent = run_league("psro", "win")
    assert len(members) == 4 and last_opponent == members[-2] == 90


def test_among_four_sides_a_quarter_of_the_games_is_par():
    par = "win", "loss", "tie", "loss", "loss"
    assert abs(run_league("delta_uniform", *par, sides=4)[1]) < 5
    assert run_league("psro", *par, sides=4)[0] == [0]
    assert len(run_league("psro", "win", "loss", sides=4)[0]) == 4
    assert schemes.as_duel(0.25, 4) == 0.5 and schemes.as_duel(0.3, 2) == pytest.approx(0.3)
