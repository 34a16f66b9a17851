"""Several levels that share one network."""

import pytest

from impala import Config
from impala.environments import suites
from impala.environments.atari import ATARI57, game_scores
from impala.environments.doom import SUITE
from impala.train import train
from tests.pipeline import events_in, latest, read_lines
from tests.toy_levels import level


@pytest.mark.parametrize("popart", [True, False])
@pytest.mark.long
def test_a_task_with_a_thousandth_of_the_reward_learns_only_with_popart(tmp_path, popart):
    poor, rich = level("Match"), level("RichMatch")
    settings = {"num_actors": 32, "batch_size": 32, "unroll_length": 4, "learning_rate": 0.003}
    # With less entropy the shared policy often saturates on the rich task, which it learns first.
    settings |= {"total_environment_frames": 16_000, "deterministic": True, "entropy_cost": 0.3}
    settings |= {"algorithm": "impala", "popart": popart}
    train(Config(level_name=f"{poor},{rich}", logdir=tmp_path, **settings))
    last = read_lines(tmp_path / "metrics.jsonl")[-1]
    assert last[f"{rich}/mean_return"] > 900
    # Guessing earns 0.5.
    assert last[f"{poor}/mean_return"] > 0.9 if popart else last[f"{poor}/mean_return"] < 0.65


@pytest.mark.long
def test_the_doom_suite_shares_one_network_and_has_a_curve_for_each_level(tmp_path):
    settings = {"num_actors": 8, "batch_size": 4, "unroll_length": 8, "core": "none"}
    settings |= {"env_wrappers": "tests.toy_levels:cut_short", "total_environment_frames": 1500}
    # Workers take turns, or the first to start could play the whole of so short a run.
    train(Config(level_name="doom", logdir=tmp_path, deterministic=True, **settings))
    assert all(events_in(tmp_path).Tensors(f"{name}/episode_return") for name in SUITE)
    assert latest(tmp_path).policies["default"].learner["popart/unrolls"].all()


@pytest.mark.long
def test_atari_games_get_human_normalised_scores_and_name_their_protocol(tmp_path, capsys):
    settings = {"num_actors": 2, "batch_size": 2, "torso": "shallow", "deterministic": True}
    settings |= {"env_wrappers": "tests.toy_levels:cut_short", "total_environment_frames": 200}
    train(Config(level_name="ALE/Pong-v5,ALE/Breakout-v5", logdir=tmp_path, **settings))
    # Nobody scores in three steps. Random and human returns: -20.7 and 14.6; 1.7 and 30.5.
    last = read_lines(tmp_path / "metrics.jsonl")[-1]
    assert last["ALE/Pong-v5/human_normalized"] == pytest.approx(100 * 20.7 / 35.3)
    test = train(Config(mode="test", logdir=tmp_path, test_num_episodes=1)).test
    assert test["levels"]["ALE/Breakout-v5"]["human_normalized"] == pytest.approx(-170 / 28.8)
    assert test["protocol"] == "sticky actions of 0.25"
    assert test["protocol"] in capsys.readouterr().out.splitlines()[0]


def test_atari57_has_a_mean_a_capped_mean_and_a_median():
    config = Config(level_name="atari57")
    assert len(ATARI57) == 57 and suites.scored_suite(config) == "atari57"
    at_zero, at_one = (game_scores({game: [value] for game in ATARI57}) for value in (0, 1))
    wanted = dict(zip(ATARI57, [0] * 28 + [40] + [300] * 28, strict=True))
    returns = {g: [(wanted[g] - at_zero[g]) / (at_one[g] - at_zero[g])] for g in ATARI57}
    assert suites.suite_scores("atari57", returns, config) == pytest.approx(
        {"no_cap": 8440 / 57, "cap_100": 2840 / 57, "median": 40}
    )
