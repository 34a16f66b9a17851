"""Every algorithm through the whole life of a run."""

import numpy as np
import pytest
import tensorflow as tf

import impala
from impala import Config, RunError, UserError, launch
from impala.environments.families import preset
from impala.runs.checks import refuse_what_the_algorithm_lacks
from impala.runs.dry_run import preset_layers
from impala.runs.settings import for_new_run, for_this_level
from impala.storage.files import read_archive
from impala.train import train
from tests.pipeline import SMALL, latest, learn, pipeline, read_lines, set_weights
from tests.toy_levels import level

ALGORITHMS = ["appo", "ppo", "actor_critic", "reinforce", "dqn"]
SMALL_FOR = {"ppo": {"minibatches": 2}, "dqn": {"replay_start": 16, "replay_batch_size": 8}}


def small(algorithm, **settings):
    return {**SMALL, "algorithm": algorithm, **SMALL_FOR.get(algorithm, {}), **settings}


@pytest.mark.long
@pytest.mark.parametrize(
    "algorithm",
    ["appo", *(pytest.param(name, marks=pytest.mark.extended) for name in ALGORITHMS[1:])],
)
def test_it_learns_cartpole_and_tests_exports_and_resumes(tmp_path, algorithm):
    config = Config(level_name="CartPole-v1", logdir=tmp_path, algorithm=algorithm)
    result = train(config.replace(target_return=150))
    assert result.reason == "Reached the target return of 150"
    tested = train(Config(mode="test", logdir=tmp_path, test_num_episodes=100)).test["levels"]
    # Three standard errors, since at two a sound run would fail now and then.
    assert tested["CartPole-v1"]["mean"] >= 150 - 3 * tested["CartPole-v1"]["standard_error"]

    train(Config(mode="export", logdir=tmp_path))
    exported, policy = tf.saved_model.load(tmp_path / "export"), impala.load(tmp_path)
    seen = np.random.default_rng(0).normal(0, 0.1, (20, 4)).astype(np.float32)
    outcome = np.zeros(20, np.float32), np.ones(20, bool), exported.initial_state(20)
    actions = exported.act_greedy(seen, *outcome)[0].numpy().tolist()
    assert actions == [policy.act(one, greedy=True) for one in seen] and len(set(actions)) == 2

    before, episodes = latest(tmp_path), len(read_lines(tmp_path / "episodes.jsonl"))
    train(Config(logdir=tmp_path, target_return=None, total_environment_frames=result.frames + 4e4))
    # The first episodes to end after a resume are the shortest, so these are the last.
    resumed = read_lines(tmp_path / "episodes.jsonl")[episodes:]
    assert np.mean([line["return"] for line in resumed[len(resumed) // 2 :]]) > 100
    old, new = (one.policies["default"].learner for one in (before, latest(tmp_path)))
    assert new.keys() == old.keys() and new["adam/count"] > old["adam/count"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ppo", {"forced_policy_lag": 4, "core": "lstm", "core_size": 8}),
        ("impala", {"replayed_unrolls": 1}),
        ("appo", {"replayed_unrolls": 1, "replay_size": 256, "adapt_entropy": False}),
        ("actor_critic", {}),
        ("reinforce", {}),
        ("dqn", {"priority_exponent": 0.6, "exploration_frames": 2000, "target_update_every": 10}),
    ],
)
def test_it_learns_a_chain_and_names_a_divergence(tmp_path, algorithm, settings):
    sizes = {"num_actors": 16, "batch_size": 16, "num_workers": 1, "learning_rate": 0.01}
    settings = small(algorithm, level_name=level("Chain"), mlp_sizes=[8], **sizes, **settings)
    with pipeline(tmp_path, **settings) as (trainer, pool, _):
        learn(trainer, 60)
        assert np.mean([episode.episode_return for episode in pool.episodes][-200:]) > 2.8
        frames = trainer.frames
        set_weights(trainer, lambda name, weight: weight * np.nan if name == "policy/b" else weight)
        with pytest.raises(RunError, match="the weights policy/b"):
            learn(trainer, 1)
        assert trainer.frames == frames


def test_dqn_waits_for_its_replay_then_keeps_its_ratio_and_its_target(tmp_path):
    settings = small("dqn", level_name=level("Chain"), replay_start=40, replay_ratio=1.5)
    with pipeline(tmp_path, **settings, exploration_frames=320, final_epsilon=0) as (trainer, *_):
        first = trainer.weights()["default"]["policy/w"]
        learn(trainer, 2)
        assert np.array_equal(trainer.weights()["default"]["policy/w"], first)
        assert learn(trainer, 8)[-1]["epsilon"] == 0.5
        state = trainer.state()["default"]
    assert state.learner["gradient_steps"] == 8 * 16 * 1.5 / 8
    assert np.array_equal(state.learner["target/policy/w"], first)
    assert not np.array_equal(state.weights["policy/w"], first)


@pytest.mark.long
def test_dqn_resumes_with_its_replay_at_any_size(tmp_path, capsys):
    settings = small("dqn", level_name=level("Chain"), replay_start=64, replay_ratio=1)
    train(Config(logdir=tmp_path, total_environment_frames=64, **settings))
    # Each batch of 16 steps earns two gradient steps, but only once the replay is full enough.
    for frames, changes, gradient_steps in (
        (80, {}, 4),
        (96, {"replay_size": 70}, 6),
        (112, {"discounting": 0.5}, 6),
    ):
        train(Config(logdir=tmp_path, total_environment_frames=frames, **changes))
        assert latest(tmp_path).policies["default"].learner["gradient_steps"] == gradient_steps
    assert capsys.readouterr().err.count("the replay fills afresh") == 1


@pytest.mark.long
def test_replayed_unrolls_are_trained_on_and_outlast_a_resume(tmp_path, capsys):
    settings = small("impala", level_name=level("Recall"), core="lstm", core_size=4)
    train(Config(logdir=tmp_path, total_environment_frames=32, replayed_unrolls=3, **settings))
    for frames, changes, stored_steps in ((48, {}, 3 * 2 * 9), (56, {"unroll_length": 4}, 2 * 5)):
        train(Config(logdir=tmp_path, total_environment_frames=frames, **changes))
        state = latest(tmp_path).policies["default"].learner
        assert state["frames"] == frames and state["adam/count"] == 4 * state["updates"]
        assert read_archive(tmp_path / "checkpoints" / "replay-0.npz")[1]["added"] == stored_steps
    assert capsys.readouterr().err.count("unroll_length has changed") == 1


@pytest.mark.long
def test_sac_learns_and_tests_exports_and_resumes(tmp_path):
    settings = {"mlp_sizes": [32], "replay_start": 64, "replay_batch_size": 32, "replay_ratio": 16}
    settings |= {"learning_rate": 0.01, "total_environment_frames": 2048}
    train(Config(level_name=level("Aim"), algorithm="sac", logdir=tmp_path, **settings))
    tested = train(Config(mode="test", logdir=tmp_path, greedy=True, test_num_episodes=50))
    assert tested.test["levels"][level("Aim")]["mean"] > -0.2  # Aiming at the middle scores -1.

    train(Config(mode="export", logdir=tmp_path))
    exported, policy = tf.saved_model.load(tmp_path / "export"), impala.load(tmp_path)
    seen = np.array([[-0.8], [0.8]], np.float32)
    outcome = np.zeros(2, np.float32), np.ones(2, bool), exported.initial_state(2)
    actions = exported.act_greedy(seen, *outcome)[0].numpy()
    np.testing.assert_allclose(actions, [policy.act(one, greedy=True) for one in seen], 1e-5)
    np.testing.assert_allclose(actions, 3 + 2 * seen, atol=0.4)

    old = latest(tmp_path).policies["default"].learner
    train(Config(logdir=tmp_path, total_environment_frames=2048 + 64, learning_rate=0))
    new = latest(tmp_path).policies["default"].learner
    assert new["adam/count"] == old["adam/count"] + 64 * 16 / 32 and old["log_temperature"] < -1
    for name in "critic_1/linear_0/w", "log_temperature":
        np.testing.assert_array_equal(new[name], old[name])
    follower = Config(level_name=level("Aim"), init_from=tmp_path, logdir=tmp_path / "next")
    with pytest.raises(UserError, match="Pass --algorithm=sac"):
        train(follower)
    train(follower.replace(algorithm="sac", total_environment_frames=1))
    started = latest(tmp_path / "next").policies["default"].learner
    for name in "critic_1/linear_0/w", "log_temperature":
        np.testing.assert_array_equal(started[name], old[name])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"algorithm": "appo", "step_cost": "high", "replayed_unrolls": 3, "num_actors": 16}),
        ({"deterministic": True}, {"step_cost": "medium", "replayed_unrolls": 0}),
        ({"step_cost": "low", "entropy_cost": 0.1}, {"step_cost": "low", "adapt_entropy": False}),
        ({"num_actors": 64, "learning_rate": 0.1}, {"batch_size": 64, "target_kl": 0}),
        ({"num_actors": 4}, {"batch_size": 16}),
        ({"correction": "none"}, {"algorithm": "impala", "normalize_observations": False}),
    ],
)
def test_the_default_recipe_follows_the_step_cost_and_yields_to_flags(tmp_path, given, expected):
    config = launch.prepare(Config(level_name=level("Sleepy"), logdir=tmp_path, **given)).config
    assert {name: getattr(config, name) for name in expected} == expected


def test_a_run_from_older_weights_keeps_their_network_and_explores_no_further():
    given = Config(level_name="doom_take_cover")
    new, older = for_new_run(given, None), Config(core="lstm", torso="shallow")
    assert new.core_skip and new.noise_correlation > 0
    given = given.replace(init_from="older")
    tuned = for_this_level(for_new_run(given, older), given, [], None)
    assert (tuned.algorithm, tuned.core_skip, tuned.noise_correlation) == ("appo", False, 0)


@pytest.mark.parametrize("step_cost", ["low", "medium", "high"])
def test_atari_has_one_recipe_whatever_its_steps_cost_on_this_machine(step_cost):
    given = Config(level_name="ALE/Boxing-v5", step_cost=step_cost, learning_rate=1e-4)
    given = given.replace(num_actors=64)
    config = for_this_level(for_new_run(given, None), given, [], None)
    assert (config.algorithm, config.batch_size, config.unroll_length) == ("appo", 32, 32)
    assert (config.epochs, config.replay_size, config.target_kl) == (1, 65536, 0)
    shown = {k: v for _, layer in preset_layers(config) for k, v in layer.given().items()}
    assert (shown["epochs"], shown["replay_size"]) == (1, 65536)


@pytest.mark.parametrize(
    ("given", "algorithm"),
    [
        ({"level_name": "ALE/Pong-v5"}, "impala"),
        ({"level_name": "ALE/Pong-v5", "algorithm": "appo"}, "appo"),
        ({"level_name": "Hopper-v5"}, "appo"),
    ],
)
def test_a_fleet_replays_only_when_asked_to(given, algorithm):
    assert for_new_run(Config(ray_address="local", **given), None).algorithm == algorithm


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_outlives_a_dead_worker(tmp_path, algorithm):
    (tmp_path / "token").touch()
    fault = {"fault": "die", "token": str(tmp_path / "token")}
    settings = small(algorithm, level_name=level("Faulty"), env_kwargs=fault)
    assert (
        train(Config(logdir=tmp_path / "run", total_environment_frames=600, **settings)).frames
        >= 600
    )
    assert read_lines(tmp_path / "run" / "metrics.jsonl")[-1]["restarts"] == 1


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ["appo", "ppo", "dqn"])
def test_it_plays_a_game_with_masks_against_its_archive(tmp_path, algorithm):
    game = {"level_name": "pettingzoo:classic/tictactoe-v3", "opponents": "delta_uniform"}
    settings = small(algorithm, **game, archive_every=200, total_environment_frames=1000)
    train(Config(logdir=tmp_path, **settings))
    # A forbidden move would end a game early.
    assert min(line["length"] for line in read_lines(tmp_path / "episodes.jsonl")) >= 2
    assert len(latest(tmp_path).curriculum.archive) > 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_no_algorithm_is_refused_for_what_a_preset_chose(algorithm):
    levels = ["doom", "doom_basic", "atari57", "ALE/Pong-v5", "dmlab30", "craft", "exchange"]
    levels += ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "LunarLander-v3", "remote"]
    levels += ["pommerman_ffa", "pommerman_one_vs_one", "pettingzoo:classic/tictactoe-v3"]
    for name in levels:
        config = Config(level_name=name, algorithm=algorithm).over(preset(name, algorithm))
        refuse_what_the_algorithm_lacks(config, [])
        assert algorithm == "appo" or not config.popart


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "dqn", "level_name": "Pendulum-v1"}, "Use --algorithm=ppo"),
        ({"algorithm": "dqn", "core": "lstm"}, "--core=none"),
        ({"algorithm": "dqn", "replay_size": 10}, "Raise --replay_size"),
        ({"algorithm": "dqn", "replay_size": 1e13}, "Lower --replay_size"),
        ({"algorithm": "ppo", "minibatches": 5}, "does not split"),
        ({"algorithm": "ppo", "popart": True}, "is for --algorithm=impala"),
        ({"algorithm": "reinforce", "batch_size": 1}, "Raise --batch_size"),
        ({"algorithm": "impala", "epochs": 2}, "is for --algorithm=appo or ppo"),
        ({"algorithm": "sac"}, "SAC needs a Box"),
        ({"algorithm": "sac", "level_name": "Pendulum-v1", "core": "lstm"}, "--core=none"),
        ({"algorithm": "dqn", "replayed_unrolls": 1}, "is for --algorithm=impala or appo"),
        ({"algorithm": "nowhere:Mine"}, "Cannot import nowhere"),
    ],
)
def test_a_pairing_that_cannot_work_is_refused(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(Config(**{"level_name": "CartPole-v1", **settings}, logdir=tmp_path / "run"))
    assert not (tmp_path / "run").exists()
