"""A score belongs to the weights that are saved."""

import collections
import contextlib
import time

import numpy as np
import pytest

from impala import Config, launch
from impala.environments.atari import ATARI57
from impala.environments.dmlab.levels import DMLAB30
from impala.environments.families import Levels, expand
from impala.environments.suites import ScoreSettings
from impala.reporting import scores
from impala.runs.evaluation import Evaluator
from impala.specs.trajectory import Episode
from impala.storage import checkpoints
from impala.train import train
from impala.workers.plan import Seeds
from tests.pipeline import SMALL, latest, read_lines
from tests.toy_levels import Toy, level

MATCH = level("Match")
WIDE = {"num_actors": 32, "batch_size": 32, "unroll_length": 4}


def mean_in_a_test(logdir, **settings):
    return train(Config(mode="test", logdir=logdir, test_num_episodes=100, **settings)).mean_return


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("expert")
    settings = {"learning_rate": 0.005, "target_return": 0.95, **WIDE}
    assert train(Config(level_name=MATCH, logdir=logdir, **settings)).reason.startswith("Reached")
    return logdir


def test_weights_that_reach_the_target_test_at_it_and_are_the_best(expert):
    assert mean_in_a_test(expert) >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / 100)
    last = read_lines(expert / "metrics.jsonl")[-1]
    best = checkpoints.load(expert / "checkpoints", "best")
    assert best.score.value == last["validation/mean_return"] > 0.95
    np.testing.assert_equal(best.weights(), latest(expert).weights())


# A deterministic run validates in workers of its own, and any other in those of training.
@pytest.mark.parametrize("deterministic", [False, True])
def test_the_returns_of_earlier_weights_reach_no_target(expert, tmp_path, deterministic):
    """The expert plays the first batch, and one huge step on it then ruins the policy."""
    ruin = {"learning_rate": 0.3, "entropy_cost": 100, "total_environment_frames": 128}
    settings = {"init_from": expert, "deterministic": deterministic, **ruin, **WIDE}
    result = train(Config(level_name=MATCH, logdir=tmp_path, target_return=0.9, **settings))
    assert result.mean_return > 0.9 and result.reason == "Finished"
    assert checkpoints.best_score(tmp_path / "checkpoints").value < 0.75


def test_a_score_that_is_owed_to_correlated_noise_reaches_no_target(tmp_path):
    settings = {"learning_rate": 1e-9, "stop_at_frames": 8192, "epochs": 1, "step_cost": "low"}
    result = train(
        Config(level_name=level("Steady"), logdir=tmp_path, target_return=0.6, **settings)
    )
    assert not result.reason.startswith("Reached")
    # Two normal values with a correlation of r have the same sign 1/2 + arcsin(r) / pi of the time.
    assert result.mean_return == pytest.approx(0.74, abs=0.05)
    scores = [line.get("validation/mean_return") for line in read_lines(tmp_path / "metrics.jsonl")]
    assert max(filter(None, scores)) == pytest.approx(0.5, abs=0.06)


def test_a_validation_does_not_favour_short_episodes(tmp_path):
    settings = {"num_actors": 200, "batch_size": 50, "unroll_length": 8, "target_return": 0}
    train(Config(level_name=level("Uneven"), logdir=tmp_path, **settings))
    # Half of all episodes pay 1, and half pay 60.
    assert 20 < read_lines(tmp_path / "metrics.jsonl")[-1]["validation/mean_return"] < 41


def test_evaluations_and_tests_each_play_episodes_of_their_own(tmp_path):
    settings = {"eval_every": 16, "total_environment_frames": 32, "test_num_episodes": 3, **SMALL}
    train(Config(level_name=level("Lottery"), logdir=tmp_path, **settings))
    means = [line["eval/mean_return"] for line in read_lines(tmp_path / "metrics.jsonl")]
    means.append(train(Config(mode="test", logdir=tmp_path, checkpoint="best")).mean_return)
    assert len(set(means)) == 3


def test_test_mode_has_the_seeds_that_it_was_released_with():
    seeds = Seeds(1, resumes=0, is_test=True)
    assert (seeds.for_sampling(), seeds.for_row(2, builds=1)) == (1501029259, 1797010611)


@pytest.mark.long
def test_evaluations_on_deepmind_lab_keep_off_the_held_out_levels(tmp_path, lab):
    name, held_out = (f"rooms_collect_good_objects_{end}" for end in ("train", "test"))
    config = Config(level_name=name, logdir=tmp_path, eval_every=1, test_num_episodes=1)
    (maker,) = launch.prepare(config).evaluation.levels.makers
    assert maker.kwargs["level"].endswith("_train") and "mixerSeed" not in maker.kwargs["config"]

    small = {"torso": "shallow", "core": "none", "num_actors": 2, "unroll_length": 4}
    train(config.replace(eval_levels=held_out, total_environment_frames=1, **small))
    assert f"eval/{held_out}/mean_return" in read_lines(tmp_path / "metrics.jsonl")[-1]
    assert checkpoints.best_score(tmp_path / "checkpoints") is None


def score_of(level_name, returns, lost=()):
    config = Config(level_name=level_name)
    episodes = [
        Episode(0, index, value, 1, {})
        for index, own in enumerate(returns.values())
        for value in own
    ]
    played = scores.PlayedEpisodes(episodes, collections.Counter(dict(lost))).with_lost_as_worst()
    levels = Levels(list(returns), expand(level_name)[1], makers=[])
    return scores.sum_up(scores.by_level(levels, played), config.select(ScoreSettings)).score


@pytest.mark.parametrize(
    ("name", "levels", "gain", "rich", "fortune"),
    [
        ("atari57", ATARI57, 50, "ALE/Atlantis-v5", 1e6),
        ("dmlab30", DMLAB30, 10, "explore_goal_locations_small", 1e3),
        ("ALE/Pong-v5,ALE/Qbert-v5", ["ALE/Pong-v5", "ALE/Qbert-v5"], 10, "ALE/Qbert-v5", 1e3),
        ("doom", ["doom_basic", "doom_my_way_home", "doom_take_cover"], 1, "doom_take_cover", 99),
    ],
)
def test_one_level_with_large_rewards_does_not_decide_the_best(name, levels, gain, rich, fortune):
    broad = score_of(name, {one: [gain, gain + 1] for one in levels})
    narrow = score_of(name, {one: [0, 1] for one in levels} | {rich: [fortune, fortune + 1]})
    assert broad.measured_on == narrow.measured_on
    assert broad.beats(narrow) and not narrow.beats(broad)


def test_a_level_that_allows_one_copy_still_reaches_its_target(tmp_path, capsys):
    settings = {"env_kwargs": {"lock": str(tmp_path / "lock")}, "greedy": True, **SMALL}
    config = Config(level_name=level("Exclusive"), logdir=tmp_path / "run", **settings)
    assert train(config.replace(num_actors=1, target_return=1)).reason.startswith("Reached")
    assert capsys.readouterr().err.count("A validation has failed") == 1


def test_a_lost_episode_counts_as_the_worst():
    assert score_of("CartPole-v1", {"CartPole-v1": [10, 40]}, lost={(0,): 2}).value == 17.5


def test_an_evaluator_keeps_its_workers_and_plays_new_episodes_with_new_weights(tmp_path):
    train(Config(level_name=level("Lottery"), logdir=tmp_path, total_environment_frames=1, **SMALL))
    setup = launch.prepare(Config(mode="test", logdir=tmp_path, test_num_episodes=6))
    weights, workers, returns = setup.checkpoint.weights(), [], []
    with contextlib.closing(Evaluator(setup)) as evaluator:
        for bias in 1.0, 2.0, 3.0:
            weights["default"]["policy/b"][0] = bias
            returns += [one.episode_return for one in evaluator.play(weights, max).finished]
            workers.append([worker.pid for worker in evaluator._actor.pool._workers])
        assert evaluator._actor.rows["default"].networks[0].named_weights()["policy/b"][0] == 3
    assert len(set(returns)) == len(returns) == 18
    assert workers[0] == workers[2]


@pytest.mark.long
def test_an_evaluators_draws_do_not_depend_on_how_long_an_environment_takes_to_close(tmp_path):
    class SlowToClose(Toy):
        def __init__(self, seconds):
            self.seconds = seconds

        def play(self, action):
            return float(action) * 2**self.time, False, self.time == 6

        def close(self):
            time.sleep(self.seconds)

    def second_returns(seconds):
        test = Config(mode="test", logdir=tmp_path, env_kwargs={"seconds": seconds}, num_workers=1)
        setup = launch.prepare(test.replace(test_num_episodes=2), SlowToClose)
        with contextlib.closing(Evaluator(setup)) as evaluator:
            _, second = (evaluator.play(setup.checkpoint.weights(), max) for _ in range(2))
        return [episode.episode_return for episode in second.finished]

    config = Config(logdir=tmp_path, env_kwargs={"seconds": 0}, total_environment_frames=1, **SMALL)
    train(config, env_factory=SlowToClose)
    assert second_returns(0) == second_returns(0.3)
