import json
from pathlib import Path

import pytest

from impala.config import Config
from impala.environments.dmlab import DMLAB30, held_out_level, scores_are_comparable, suite_scores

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


def test_scores_are_comparable_only_with_real_images_and_the_agents_actions():
    assert scores_are_comparable(Config(dataset_path="images"))
    assert not scores_are_comparable(Config())
    assert not scores_are_comparable(Config(dataset_path="dummy"))
    assert not scores_are_comparable(Config(dataset_path="images", benchmark_mode=True))
