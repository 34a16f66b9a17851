"""The teacher's arithmetic, without workers."""

import json

import numpy as np
import pytest

from impala import Config
from impala.actors.curriculum import CurriculumState
from impala.actors.teacher import LevelScheduler, Teacher
from impala.specs.trajectory import Episode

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
        LevelScheduler(LEVELS, config, 0, stored or CurriculumState()),
        np.random.default_rng(0),
    )
    for frames in range(periods):
        level = curriculum.level_id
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
    curriculum = LevelScheduler(LEVELS, config, 0, CurriculumState({"log_weights": [9, 0, 0]}))
    for frames in range(200):
        curriculum.observe(frames, [Episode(0, curriculum.level_id, 0.0, 1, {})], 0.0)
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
        line = curriculum.observe(frames, [Episode(0, curriculum.level_id, score, 1, {})], 0.0)
    assert line["progress"] == pytest.approx(1)


def test_the_random_signal_stays_uniform_and_the_first_level_is_alphabetical():
    assert teach("random", 0).level_id == 1
    assert list(teach("random", 100).scalars().values()) == pytest.approx([1 / 3] * 3, abs=1e-4)


def test_a_teacher_comes_back_from_json():
    before = teach("advantage", 50)
    after = teach("advantage", 0, CurriculumState(json.loads(json.dumps(before.state().facts))))
    assert (after.state(), after.level_id) == (before.state(), before.level_id)
