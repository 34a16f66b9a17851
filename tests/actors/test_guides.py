"""The teacher's and the league's arithmetic, without workers."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from impala import Config
from impala.actors import schemes
from impala.actors.guide import GuideState
from impala.actors.league import League
from impala.actors.teacher import Curriculum, Teacher
from impala.environments.games.opponents import parse_opponents
from impala.environments.games.seating import Roster, Seating
from impala.environments.pool import Episode

LEVELS = ["b", "a", "c"]


def test_exp3_follows_its_formula_and_survives_large_weights():
    teacher = Teacher(LEVELS, gamma=0.3, seed=0)
    teacher.update("a", 0.5)
    assert teacher.log_weights.tolist() == pytest.approx([0, 0.3 * 0.5, 0])
    weights = np.exp([0, 0.15, 0])
    np.testing.assert_allclose(teacher.task_probabilities, 0.7 * weights / weights.sum() + 0.1)
    teacher.log_weights[:] = [5000, 5000, 9000]
    np.testing.assert_allclose(teacher.task_probabilities, [0.1, 0.1, 0.8])
    assert np.mean([teacher.get_task() == "c" for _ in range(1000)]) == pytest.approx(0.8, abs=0.05)


def teach(signal, periods, stored=None):
    """Level b always pays well, a swings from period to period, and c has the steepest gradient."""
    config = Config(progress_signal=signal, switch_tasks_every_k_frames=1)
    curriculum, random = (
        Curriculum(LEVELS, config, 0, stored or GuideState()),
        np.random.default_rng(0),
    )
    for frames in range(periods):
        level = curriculum.order
        score = [50.0, random.choice([-40.0, 40.0]), 0.0][level]
        curriculum.observe(frames, [Episode(0, level, score, 1, {})], [1.0, 1.0, 900][level])
    return curriculum


@pytest.mark.parametrize(
    ("signal", "favourite"), [("reward", "b"), ("advantage", "a"), ("gradient_norm", "c")]
)
def test_each_signal_finds_its_level(signal, favourite):
    assert teach(signal, 400).scalars()[f"teacher/{favourite}"] > 0.8


@pytest.mark.parametrize(("memory", "low", "high"), [(None, 0.8, 1), (30, 0.3, 0.4)])
def test_a_teacher_with_a_short_memory_leaves_a_level_that_is_learned(memory, low, high):
    config = Config(progress_signal="reward", switch_tasks_every_k_frames=1, teacher_memory=memory)
    curriculum = Curriculum(LEVELS, config, 0, GuideState({"log_weights": [9, 0, 0]}))
    for frames in range(200):
        curriculum.observe(frames, [Episode(0, curriculum.order, 0.0, 1, {})], 0.0)
    assert low < curriculum.scalars()["teacher/b"] < high


def test_an_episode_that_outlasts_its_period_counts_for_its_own_level_once():
    curriculum = teach("reward", 1)  # The first period is level a's, and holds one episode.
    late = [Episode(0, 0, 3.0, 1, {}), Episode(0, 0, 6.0, 1, {})]
    lines = [curriculum.observe(frames, late * (frames == 1), 0.0) for frames in range(1, 40)]
    first, *later = (line["return"] for line in lines if line["level"] == "b")
    assert first == 4.5 and set(later) == {0}


def test_one_large_signal_does_not_hide_the_later_small_ones():
    curriculum = teach("reward", 0)
    for frames in range(30):
        score = 1000.0 if frames == 1 else 0.01
        line = curriculum.observe(frames, [Episode(0, curriculum.order, score, 1, {})], 0.0)
    assert line["progress"] == pytest.approx(1)


def test_the_random_signal_stays_uniform_and_the_first_level_is_alphabetical():
    assert teach("random", 0).order == 1
    assert list(teach("random", 100).scalars().values()) == pytest.approx([1 / 3] * 3, abs=1e-4)


def test_a_teacher_comes_back_from_json():
    before = teach("advantage", 50)
    after = teach("advantage", 0, GuideState(json.loads(json.dumps(before.state().facts))))
    assert (after.state(), after.order) == (before.state(), before.order)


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
    league = League(seating, config, 0, GuideState(), lambda _, older: [1.0] * len(older))
    loaded, now = [], [0]
    agent = SimpleNamespace(load_weights=loaded.append)
    actor = SimpleNamespace(
        rows=[SimpleNamespace(agents=[None, agent, agent])],
        pool=SimpleNamespace(oldest_orders=[np.inf]),
        give_order=lambda _: None,
    )
    league.begin(0, lambda: {"default": {"frames": now[0]}})
    for frames in range(1, 101):
        league.direct(actor)
        now[0] = frames
        game = Episode(0, 0, 0.0, 1, {}, {}, scheme, league.order)
        assert league.describe(game) == {"opponent_frames": loaded[-1]["frames"]}
        league.observe(frames, [game._replace(outcome=one) for one in outcomes] * 10, 0.0)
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
