"""Getting a trained agent out."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import impala
from impala import Config, UserError
from impala.train import train
from tests.pipeline import SMALL
from tests.toy_levels import Recall, level

# Plays 500 episodes of Recall at once, twice over, and prints each way's mean return.
DEPLOYMENT = """
import sys
sys.modules.update(dict.fromkeys(["impala", "sonnet", "gymnasium", "tree"]))
import numpy as np, tensorflow as tf

policy = tf.saved_model.load(sys.argv[1])
for act in (policy.act, policy.act_greedy):
    state, reward = policy.initial_state(500), np.zeros(500, "float32")
    for cues in np.random.default_rng(0).integers(2, size=(2, 500)):
        for time in range(6):
            observation = ((time == 0) * (2 * cues - 1)).astype("float32")[:, None]
            action, state = act(observation, reward, np.full(500, time == 0), state)
            reward = ((time == 5) * (action.numpy() == cues)).astype("float32")
    print(reward.mean())
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A recurrent agent that has not quite finished learning, so that its score says more."""
    logdir = tmp_path_factory.mktemp("recall")
    settings = {"core": "lstm", "core_size": 32, "learning_rate": 0.005, "target_return": 0.85}
    settings |= {"num_actors": 32, "batch_size": 32, "unroll_length": 8, "deterministic": True}
    train(
        Config(level_name=level("Recall"), logdir=logdir, normalize_observations=True, **settings)
    )
    return logdir


def test_with_only_tensorflow_an_export_scores_as_a_test_does(trained):
    test = Config(mode="test", logdir=trained, test_num_episodes=500)
    sampled, greedy = train(test).mean_return, train(test.replace(greedy=True)).mean_return
    assert 0.75 < sampled < greedy == 1
    train(Config(mode="export", logdir=trained))

    command = [sys.executable, "-I", "-c", DEPLOYMENT, trained / "export"]
    scores = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    assert list(map(float, scores)) == [pytest.approx(sampled, abs=0.1), greedy]
    interface = json.loads((trained / "export" / "interface.json").read_text())
    assert interface["inputs"]["observation"] == "float32[batch, 1]"


def test_a_loaded_agent_remembers_until_it_is_reset(trained):
    policy, env = impala.load(trained), Recall()
    for seed in range(8):
        policy.reset()
        observation, reward, done = env.reset(seed=seed)[0], 0.0, False
        while not done:
            observation, reward, done, _, _ = env.step(policy.act(observation, reward, greedy=True))
        assert reward == 1
    with pytest.raises(UserError, match=r"has the shape \(2, 1\).* trained on \(1,\)"):
        policy.act(np.zeros((2, 1)))


def test_masks_from_info_are_a_fifth_argument(tmp_path):
    train(Config(level_name=level("Masked"), logdir=tmp_path, total_environment_frames=16, **SMALL))
    train(Config(mode="export", logdir=tmp_path))
    exported, loaded = tf.saved_model.load(str(tmp_path / "export")), impala.load(tmp_path)
    masks, zeros = np.eye(5, dtype=bool), np.zeros(5, np.float32)
    actions, _ = exported.act(zeros[:, None], zeros, zeros == 0, exported.initial_state(5), masks)
    assert actions.numpy().tolist() == [loaded.act([0], action_mask=mask) for mask in masks]
    assert actions.numpy().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(UserError, match="trained with masks"):
        loaded.act([0])
    with pytest.raises(UserError, match="has 2 flags"):
        loaded.act([0], action_mask=[1, 1])
    with pytest.raises(UserError, match="NaN"):
        loaded.act([np.nan], action_mask=masks[0])


def test_an_export_does_not_keep_the_global_seed_that_a_custom_torso_sets(tmp_path):
    settings = {"torso": "tests.toy_torsos:OneHotTorso", "total_environment_frames": 1, **SMALL}
    train(Config(level_name=level("Match"), logdir=tmp_path, **settings))
    train(Config(mode="export", logdir=tmp_path))

    def first_draws():
        policy, zeros = tf.saved_model.load(str(tmp_path / "export")), np.zeros(200, np.float32)
        observation = np.zeros((200, 2), np.int64)
        return policy.act(observation, zeros, zeros == 0, policy.initial_state(200))[0].numpy()

    assert (first_draws() != first_draws()).any()
