import json
from pathlib import Path

import pytest

from impala.config.schema import Config
from impala.environments import suites
from impala.environments.dmlab.levels import DMLAB30, held_out_level
from impala.environments.dmlab.scores import suite_scores
from impala.environments.families import refuse_another_task
from impala.errors import UserError

DATA = Path(__file__).parents[1] / "data"
PAPER = json.loads((DATA / "dmlab30_paper_returns.json").read_text())["returns"]
RETURNS = {level: [mean - 1, mean + 1] for level, mean in PAPER.items()}


def test_the_levels_are_in_the_originals_order():
    assert [held_out_level(level) for level in DMLAB30] == list(PAPER)


def test_the_papers_returns_give_the_known_scores_under_either_name():
    by_training_name = {level: RETURNS[held_out_level(level)] for level in DMLAB30}
    assert suite_scores(RETURNS) == pytest.approx((53.48, 50.06), abs=0.005)
    assert suite_scores({**by_training_name, "lt_chasm": [9]}) == suite_scores(RETURNS)


@pytest.mark.parametrize(("score", "capped"), [(400, 100), (-200, -200)])
def test_the_cap_is_for_each_level_and_there_is_no_floor(score, capped):
    level, random, human = "skymaze_irreversible_path_hard", 0.1, 100
    before = suite_scores({**RETURNS, level: [random]})
    after = suite_scores({**RETURNS, level: [random + (human - random) * score / 100]})
    assert after == pytest.approx((before[0] + score / 30, before[1] + capped / 30))


def test_a_level_with_no_returns_is_an_error():
    absent = {level: each for level, each in RETURNS.items() if level != "rooms_watermaze"}
    for returns in (absent, {**absent, "rooms_watermaze": []}):
        with pytest.raises(ValueError, match=r"needs returns for rooms_watermaze\.$"):
            suite_scores(returns)


@pytest.mark.parametrize(
    "altered", [{}, {"dataset_path": "dummy"}, {"dataset_path": "images", "benchmark_mode": True}]
)
def test_a_run_stays_on_the_published_tasks_or_off_them(altered):
    published, folder = Config(dataset_path="images"), Path("run")
    refuse_another_task(published, Config(dataset_path="moved"), folder)
    refuse_another_task(Config(), Config(**altered), folder)
    for before, after in ((published, Config(**altered)), (Config(**altered), published)):
        with pytest.raises(UserError, match="another task"):
            refuse_another_task(before, after, folder)


NEED_IMAGES = {"psychlab_arbitrary_visuomotor_mapping", "psychlab_continuous_recognition"}


@pytest.mark.parametrize(
    ("settings", "unscored"),
    [
        ({"dataset_path": "images"}, set()),
        ({}, NEED_IMAGES),
        ({"dataset_path": "dummy"}, NEED_IMAGES),
        ({"dataset_path": "images", "benchmark_mode": True}, set(RETURNS)),
    ],
)
def test_only_a_level_that_is_the_published_task_gets_a_score(settings, unscored):
    returns = RETURNS | {"ALE/Pong-v5": [0]}
    assert returns.keys() - suites.level_scores(returns, Config(**settings)).keys() == unscored


def curves(returns, **settings):
    running = suites.RunningScores(Config(level_name="dmlab30", **settings), 30)
    return [running.add(level, mean) for level, mean in returns.items()][-1], running.describe()


def test_without_images_the_suite_has_another_name_and_two_levels_count_as_0():
    assert curves(PAPER, dataset_path="images")[0] == pytest.approx(
        {"dmlab30/training_no_cap": 53.48, "dmlab30/training_cap_100": 50.06}, abs=0.005
    )
    # Their random and human returns are 0.163 and 58.75; 0.224 and 58.3.
    mapping, recognition = (PAPER[level] for level in sorted(NEED_IMAGES))
    lost = 100 * ((mapping - 0.163) / 58.587 + (recognition - 0.224) / 58.076) / 30
    points, text = curves(PAPER | dict.fromkeys(NEED_IMAGES, 75))
    assert points == pytest.approx(
        {
            "dmlab30_without_images/training_no_cap": 53.48 - lost,
            "dmlab30_without_images/training_cap_100": 50.06 - lost,
        },
        abs=0.005,
    )
    assert "not comparable" in text


def test_benchmark_mode_gives_the_suite_no_score():
    assert curves(PAPER, dataset_path="images", benchmark_mode=True) == ({}, None)
