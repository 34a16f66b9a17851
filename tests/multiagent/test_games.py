"""Games and curricula from start to finish: learning, testing, resuming and exporting."""

import json
import signal
import sys

import cv2
import numpy as np
import pytest
import tensorflow as tf

import impala
from impala import Config, UserError
from impala.multiagent.league import League
from impala.runs import evaluation
from impala.train import train
from tests.pipeline import SMALL, batches, latest, learn, pipeline, read_lines, set_weights
from tests.toy_games import LEVEL
from tests.toy_levels import level

pytestmark = pytest.mark.long

RPS, TIC_TAC_TOE = "pettingzoo:classic/rps-v2", "pettingzoo:classic/tictactoe-v3"


def records(logdir, **settings):
    (game,) = train(Config(mode="test", logdir=logdir, **settings)).test["levels"].values()
    return game["opponents"]


def test_it_learns_paper_against_rock_and_then_plays_scripts_and_runs(tmp_path):
    paper, scissors = tmp_path / "paper=1", tmp_path / "scissors"
    common = {"level_name": RPS, "eval_every": 1e4, "target_return": 14.5, "test_num_episodes": 20}
    train(Config(logdir=paper, opponents=["constant:0"], **common))
    train(Config(logdir=scissors, opponents=[f"run:{paper}"], greedy=True, **common))
    assert records(paper)["constant:0"]["mean"] >= 14
    opponents = [f"run:{paper}", "tests.toy_games:Paper", "constant:0"]
    found = records(scissors, opponents=opponents)
    assert [found[name]["wins"] for name in opponents] == [20, 20, 0]
    assert [len(seat["returns"]) for seat in found["constant:0"]["seats"].values()] == [10, 10]


@pytest.mark.extended
def test_self_play_alone_learns_tic_tac_toe(tmp_path):
    train(Config(level_name=TIC_TAC_TOE, logdir=tmp_path, total_environment_frames=2e5))
    assert {line["opponent"] for line in read_lines(tmp_path / "episodes.jsonl")} == {"naive"}
    first, second = records(tmp_path, test_num_episodes=400, greedy=True)["random"][
        "seats"
    ].values()
    # Of 200 games, random play loses 58 as the first player and 117 as the second.
    assert first["losses"] < 15 and second["losses"] < 50


def test_roles_get_their_own_policies_and_each_is_loaded_and_exported(tmp_path):
    settings = {"env_kwargs": {"keeper": True}, "learning_rate": 0.01, "discounting": 0.5}
    train(Config(level_name=LEVEL, logdir=tmp_path, total_environment_frames=4e4, **settings))
    with pytest.raises(UserError, match="policies runner, keeper"):
        impala.load(tmp_path)
    keeper, mask = impala.load(tmp_path, policy="keeper"), np.ones((4, 4), bool)
    assert [keeper.act(cue, greedy=True, action_mask=mask[0]) for cue in range(4)] == [0, 1, 2, 3]
    train(Config(mode="export", logdir=tmp_path))
    exported = tf.saved_model.load(str(tmp_path / "export")).policies["keeper"]
    state = exported.initial_state(4)
    actions, _ = exported.act_greedy(np.arange(4), [0.0] * 4, [True] * 4, state, mask)
    assert actions.numpy().tolist() == [0, 1, 2, 3]
    assert "keeper/entropy" in read_lines(tmp_path / "metrics.jsonl")[-1]


def test_unequal_players_with_box_actions_and_memory_train(tmp_path):
    settings = {"env_kwargs": {"continuous_actions": True}, "core": "lstm", "core_size": 8}
    name = "pettingzoo:mpe2.simple_speaker_listener_v4"
    train(
        Config(level_name=name, logdir=tmp_path, total_environment_frames=600, **settings, **SMALL)
    )
    assert train(Config(logdir=tmp_path, total_environment_frames=700)).frames >= 700
    assert list(latest(tmp_path).policies) == ["speaker", "listener"]
    assert {line["length"] for line in read_lines(tmp_path / "episodes.jsonl")} == {25}


@pytest.mark.parametrize(
    "scheme", [pytest.param("delta_limit", marks=pytest.mark.extended), "psro"]
)
def test_the_archive_survives_a_resume(tmp_path, scheme):
    settings = {"opponents": [f"{scheme}=3", "random"], "archive_every": 2000, "archive_size": 3}
    config = Config(level_name=TIC_TAC_TOE, logdir=tmp_path, summary_seconds=1e-3, **settings)

    def has_grown(summary):
        return summary["archive_size"] == (2 if scheme == "psro" else 3)

    frames = train(config, on_summary=has_grown).frames
    before, summary = latest(tmp_path).curriculum, read_lines(tmp_path / "metrics.jsonl")[-1]
    assert has_grown(summary) and {f"against/{scheme}/win_rate", "rating"} <= summary.keys()
    train(Config(logdir=tmp_path, total_environment_frames=frames + 2000, archive_every=1e9))
    after = latest(tmp_path).curriculum
    np.testing.assert_equal(after.archive, before.archive)
    assert after.facts["members"] == before.facts["members"]
    oldest, newest = (
        member["default"]["policy/w"] for member in after.archive[:: len(after.archive) - 1]
    )
    assert not np.array_equal(oldest, newest)
    games = [line["opponent"] == scheme for line in read_lines(tmp_path / "episodes.jsonl")]
    assert np.mean(games) == pytest.approx(0.75, abs=0.07)


def test_a_signal_ends_the_games_of_psros_referee_and_the_run_resumes(tmp_path, monkeypatch):
    play, played = evaluation.play, []

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGTERM)
        played.append(play(*arguments))
        return played[-1]

    monkeypatch.setattr(League, "_qualifies", lambda _: True)
    config = Config(level_name=RPS, logdir=tmp_path, opponents="psro", archive_every=1, **SMALL)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(evaluation, "play", interrupted)
        train(config)
    assert played == [None]
    assert latest(tmp_path).progress.frames > 0 and len(latest(tmp_path).curriculum.archive) == 1

    train(config, on_summary=lambda _: True)
    assert list(latest(tmp_path).curriculum.facts["members"][1]["scores"]) == ["0"]


@pytest.mark.extended
def test_self_play_is_repeatable(tmp_path):
    settings = {
        "opponents": ["delta_uniform", "naive"],
        "archive_every": 200,
        "deterministic": True,
    }
    for name in "ab":
        config = Config(level_name=TIC_TAC_TOE, total_environment_frames=800, **settings, **SMALL)
        train(config.replace(logdir=tmp_path / name))
    np.testing.assert_equal(latest(tmp_path / "a").weights(), latest(tmp_path / "b").weights())


def test_the_teacher_directs_any_levels_and_resumes(tmp_path):
    names = ["craft_get_wood", "craft_make_bow"]
    settings = {"progress_signal": "reward", "switch_tasks_every_k_frames": 600, "gamma": 0.5}
    settings |= {"env_kwargs": {"max_steps": 30}, "mlp_sizes": [8], **SMALL, "unroll_length": 30}
    config = Config(level_name=",".join(names), logdir=tmp_path, **settings)
    train(config.replace(total_environment_frames=12_000))
    periods, stored = read_lines(tmp_path / "teacher.jsonl"), latest(tmp_path).curriculum.facts
    assert periods[-1]["probabilities"]["craft_get_wood"] > 0.55
    ends = [period["frames"] for period in periods]
    episodes = [one for one in read_lines(tmp_path / "episodes.jsonl") if one["frames"] <= ends[-1]]
    obeyed = [
        one["level"] == periods[np.searchsorted(ends, one["frames"])]["level"] for one in episodes
    ]
    assert np.mean(obeyed) > 0.7 and {one["level"] for one in episodes} == set(names)
    train(config.replace(total_environment_frames=12_200, switch_tasks_every_k_frames=1e9))
    assert latest(tmp_path).curriculum.facts["log_weights"] == stored["log_weights"]


@pytest.mark.extended
def test_the_exchange_is_learned_only_where_prices_have_momentum(tmp_path):
    found = {}
    for phi in (0.5, 0):
        config = Config(logdir=tmp_path / str(phi), level_name="exchange", env_kwargs={"phi": phi})
        train(config.replace(total_environment_frames=1e5))
        found[phi] = train(config.replace(mode="test")).test["levels"]["exchange"]
    assert found[0.5]["mean"] > 20
    assert found[0]["mean"] < 3 * found[0]["standard_error"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("pommerman_radio", marks=pytest.mark.extended),
        TIC_TAC_TOE,
        "craft_get_gem",
        pytest.param("exchange", marks=pytest.mark.extended),
    ],
)
def test_each_trains_resumes_films_and_exports(tmp_path, name):
    train(Config(level_name=name, logdir=tmp_path, total_environment_frames=50, **SMALL))
    before = latest(tmp_path).progress.frames
    assert before < train(Config(logdir=tmp_path, total_environment_frames=before + 1)).frames < 150
    train(Config(mode="test", logdir=tmp_path, video=True, test_num_episodes=1))
    train(Config(mode="export", logdir=tmp_path))
    video = cv2.VideoCapture(str(next(tmp_path.glob("videos/*/*.mp4"))))
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) > 4 and video.read()[1].std() > 5
    assert json.loads((tmp_path / "export" / "interface.json").read_text())["level_name"] == name


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"level_name": "pettingzoo:classic/tictactoe-v9"}, "Did you mean classic/tictactoe-v3"),
        ({"level_name": "pettingzoo:../game"}, "neither a PettingZoo id nor a module"),
        ({"level_name": RPS, "opponents": ["constant:7"]}, "plays no action"),
        ({"level_name": RPS, "opponents": ["simple"]}, "no opponent simple"),
        ({"level_name": RPS, "opponents": ["psro", "delta_limit"]}, "one archive"),
        ({"level_name": RPS, "opponents": ["run:/no/such/run"]}, "no checkpoint"),
        ({"level_name": RPS, "reward_shaping": 1}, "no effect"),
        ({"level_name": RPS, "target_return": 3}, "against whom"),
        ({"level_name": "pommerman_ffa", "reward_shaping": 2}, "reward_shaping"),
        ({"level_name": level("Chain"), "gamma": 0.99}, "The discount is --discounting"),
        ({"level_name": LEVEL, "env_kwargs": {"sides": [["runner_0"]]}}, "each once"),
        ({"level_name": RPS, "num_action_repeats": 2}, "Drop --num_action_repeats"),
        ({"level_name": LEVEL, "env_kwargs": {"keeper": True}, "policies": "shared"}, "both"),
        ({"level_name": level("Chain"), "opponents": ["random"]}, "no effect"),
        ({"level_name": "craft_get_wood", "progress_signal": "reward"}, "only one"),
        ({"level_name": "craft_make_plonk"}, "Did you mean craft_make_plank"),
        ({"level_name": "exchange", "env_kwargs": {"env_type": "live"}}, "offline"),
        ({"level_name": "exchange", "candles": "absent.csv"}, "Cannot read"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(Config(logdir=tmp_path / "run", **settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "module", "extra"),
    [
        ({"level_name": RPS}, "pettingzoo", "pettingzoo"),
        ({"level_name": "pommerman_ffa"}, "numba", "pommerman"),
        ({"level_name": "exchange", "candles": "a.csv", "debug": True}, "pandas", "exchange"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, settings, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install '.\[{extra}\]'"):
        train(Config(logdir=tmp_path, **settings))


def test_with_a_teacher_one_easy_level_does_not_reach_the_target(tmp_path):
    names = ",".join(map(level, ["Match", "RichMatch"]))  # They pay up to 1 and 1,000.
    settings = {"progress_signal": "random", "switch_tasks_every_k_frames": 1000}
    config = Config(level_name=names, logdir=tmp_path, algorithm="impala", **settings)
    # Random play earns half, so the mean over the levels stays near 250.
    result = train(config.replace(target_return=400, learning_rate=0, total_environment_frames=1e4))
    assert result.reason == "Finished"
    assert max(period["return"] for period in read_lines(tmp_path / "teacher.jsonl")) > 400


def test_the_archive_plays_its_frozen_weights(tmp_path):
    game = {"level_name": "pettingzoo:classic/rps-v2", "opponents": "psro", "learning_rate": 0}
    with pipeline(tmp_path, **game, **SMALL) as (trainer, *_):
        trainer.curriculum._members[0].weights["default"]["policy/b"][:] = 50, 0, 0
        set_weights(trainer, lambda name, weight: [0, 50, 0] if name == "policy/b" else weight)
        learn(trainer, 1)
        returns = []
        for batch in batches(trainer, 40):
            trainer.update(batch)
            episodes = trainer.actor.take_episodes()
            trainer.curriculum.observe(trainer.frames, episodes, 0.0)
            returns += [episode.episode_return for episode in episodes if episode.opponent_id]
    assert len(returns) > 10 and set(returns) == {15}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"level_name": "pettingzoo:mpe2.simple_v3", "opponents": "psro"}, "one side"),
        ({"level_name": TIC_TAC_TOE, "archive_every": 5}, "needs one of"),
        ({"level_name": TIC_TAC_TOE, "opponents": "psro", "delta": 0.5}, "needs one of"),
    ],
)
def test_an_archive_that_nobody_would_meet_is_refused(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(Config(logdir=tmp_path, **settings))
