"""Every kind of space, and the user's own code, through whole runs."""

import threading

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import impala
from impala import Config, UserError
from impala.train import train
from tests.pipeline import SMALL, latest, read_lines
from tests.toy_levels import Everything, Match, Witness, level

pytestmark = pytest.mark.long

QUICK = {
    "algorithm": "impala",
    "num_actors": 32,
    "batch_size": 32,
    "unroll_length": 4,
    "learning_rate": 0.003,
}


@pytest.mark.parametrize("core", [pytest.param("none", marks=pytest.mark.extended), "lstm"])
def test_every_part_of_an_observation_can_steer_every_kind_of_action(tmp_path, core):
    settings = {"torso": "shallow", "core": core, "core_size": 64, "normalize_observations": True}
    settings |= {"target_return": 5.8, "total_environment_frames": 150_000, **QUICK}
    # Values near 6 would saturate the LSTM before it had read anything.
    settings |= {"reward_scale": 0.1, "entropy_cost": 0.001}
    result = train(Config(level_name=level("Everything"), logdir=tmp_path, **settings))
    # With any one of its six cues unread, the best mean is 5.5.
    assert result.mean_return >= 5.8
    assert latest(tmp_path).progress.restarts == 0  # The level checks each action and mask.

    test = Config(mode="test", logdir=tmp_path, test_num_episodes=40)
    assert train(test.replace(greedy=True)).mean_return > 5.8
    train(Config(mode="export", logdir=tmp_path))
    loaded, exported = impala.load(tmp_path), tf.saved_model.load(str(tmp_path / "export"))
    env = Everything()
    for seed in range(5):
        observation, _ = env.reset(seed=seed)
        loaded.reset()
        action = loaded.act(observation, greedy=True)
        batch = tf.nest.map_structure(lambda part: tf.constant(np.array([part])), observation)
        same, _ = exported.act_greedy(batch, [0.0], [True], exported.initial_state(1))
        for ours, theirs in zip(*map(tf.nest.flatten, (action, same)), strict=True):
            np.testing.assert_allclose(ours, theirs[0], rtol=1e-5)
        assert env.step(loaded.act(observation))[1] >= 3


@pytest.mark.parametrize(
    "torso", ["OneHotTorso", pytest.param("KerasTorso", marks=pytest.mark.extended)]
)
def test_a_users_torso_is_trained_saved_and_loaded(tmp_path, torso):
    settings = {"torso": f"tests.toy_torsos:{torso}", "total_environment_frames": 128, **QUICK}
    train(Config(level_name=level("Match"), logdir=tmp_path, **settings))
    before = latest(tmp_path).policies["default"].weights
    train(Config(logdir=tmp_path, total_environment_frames=50_000, target_return=0.95))
    after = latest(tmp_path).policies["default"].weights
    assert all((before[name] != after[name]).any() for name in ("torso/0", "torso/1"))
    policy = impala.load(tmp_path)
    assert [policy.act([0, cue], greedy=True) for cue in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    ("torso", "message"),
    [("FlatTorso", r"a \[batch, features\] tensor"), ("FixedBatchTorso", "batch of unknown size")],
)
def test_a_torso_that_could_not_be_exported_is_refused(tmp_path, torso, message):
    with pytest.raises(UserError, match=message):
        train(Config(level_name="CartPole-v1", logdir=tmp_path, torso=f"tests.toy_torsos:{torso}"))


def test_a_factory_that_no_worker_could_call_is_refused(tmp_path):
    lock = threading.Lock()
    for factory, message in ((Match(), "cannot be called"), (lambda: lock, "cannot be sent")):
        with pytest.raises(UserError, match=message):
            train(Config(logdir=tmp_path), env_factory=factory)


@pytest.mark.parametrize("name", ["CartPole-v1", "doom_basic"])
def test_wrappers_apply_to_any_level(tmp_path, name):
    wrappers = "tests.toy_levels:pay_seven,tests.toy_levels:cut_short"
    settings = {**SMALL, "num_actors": 2, "total_environment_frames": 200}
    train(Config(level_name=name, logdir=tmp_path, env_wrappers=wrappers, **settings))
    episodes = read_lines(tmp_path / "episodes.jsonl")
    assert max(line["length"] for line in episodes) == 3
    assert all(line["return"] == 7 * line["length"] for line in episodes)


def test_a_factory_may_be_a_closure(tmp_path):
    offset = 10

    def factory(prize):
        return gymnasium.wrappers.TransformReward(Match(prize=prize), lambda r: r + offset)

    config = Config(logdir=tmp_path, env_kwargs={"prize": 2}, total_environment_frames=64, **SMALL)
    train(config, env_factory=factory)
    assert {line["return"] for line in read_lines(tmp_path / "episodes.jsonl")} == {10, 12}
    with pytest.raises(UserError, match="env_factory"):
        train(Config(mode="test", logdir=tmp_path))
    assert 10 <= train(Config(mode="test", logdir=tmp_path), env_factory=factory).mean_return <= 12


def test_a_run_that_never_saw_masks_goes_on_without_them(tmp_path, capsys):
    settings = {"level_name": "Unmasked-v0", "logdir": tmp_path, **SMALL}
    gymnasium.register("Unmasked-v0", Witness)
    train(Config(total_environment_frames=16, **settings))

    class WithMasks(Witness):
        def action_masks(self):
            return np.array([True, False])

    gymnasium.registry["Unmasked-v0"].entry_point = WithMasks
    assert train(Config(total_environment_frames=32, **settings)).frames == 32
    assert capsys.readouterr().err.count("trained without") == 1
    assert not latest(tmp_path).spaces["default"]["has_action_mask"]
