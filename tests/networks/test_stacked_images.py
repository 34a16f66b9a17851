"""A [frames, height, width, channels] Box, as Gymnasium's FrameStackObservation gives."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import impala
from benchmarks.synthetic import random_batch
from impala.specs.frames import overlap_axis
from impala.train import train
from tests.networks.helpers import assert_near, build, image
from tests.networks.levels import Colours

STACK = image(4, 36, 40, 3)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("channels_first", [False, True])
def test_a_stack_is_the_image_of_all_its_channels(channels_first, normalize):
    joined = image(36, 40, 12)
    steps = random_batch(build(joined)[0], joined, 2, 3).steps
    stacks = np.stack(np.split(steps.observation.numpy(), 4, axis=-1), axis=2)
    stacks = np.moveaxis(stacks, -1, 3) if channels_first else stacks

    def logits(space, observation):
        agent, _ = build(space, normalize_observations=normalize)
        agent.observe(observation, tf.constant(True))
        return agent.unroll(steps._replace(observation=observation), ()).policy.logits

    expected = logits(spaces.Tuple([joined]), (steps.observation,))
    actual = logits(spaces.Tuple([image(*stacks.shape[2:])]), (tf.constant(stacks),))
    assert_near(actual, expected, 1e-4)


def test_without_the_setting_a_stack_is_a_vector_even_beside_an_image():
    def agent_for(stack):
        space = spaces.Dict(frame=image(36, 36, 3), stack=stack)
        return build(space, stacked_images=False, normalize_observations=True)[0], space

    agent, space = agent_for(STACK)
    flat_agent, _ = agent_for(image(4 * 36 * 40 * 3))
    steps = random_batch(agent, space, 2, 3).steps
    flat = {**steps.observation, "stack": tf.reshape(steps.observation["stack"], [3, 3, -1])}
    agent.observe(steps.observation, tf.constant(True))
    flat_agent.observe(flat, tf.constant(True))
    expected = flat_agent.unroll(steps._replace(observation=flat), ()).policy.logits
    assert_near(agent.unroll(steps, ()).policy.logits, expected, 1e-6)


def test_three_frames_are_not_taken_for_three_colours():
    assert overlap_axis((3, 64, 64, 3), np.dtype(np.uint8)) == 0
    assert overlap_axis((3, 64, 64), np.dtype(np.uint8)) is None


def test_dqn_trains_on_a_stack_and_exports_it(tmp_path):
    config = impala.Config(
        level_name="tests.networks.levels:StackedColours-v0",
        logdir=tmp_path,
        algorithm="dqn",
        num_actors=2,
        batch_size=2,
        unroll_length=4,
        replay_size=64,
        replay_start=8,
        replay_batch_size=8,
        total_environment_frames=32,
        normalize_observations=True,
    )
    train(config)
    train(config.replace(mode="export"))

    policy, exported = impala.load(tmp_path), tf.saved_model.load(str(tmp_path / "export"))
    assert policy.config.torso == "nature"
    assert [8, 2, 4 * 12, 32] in [weight.shape.as_list() for weight in exported.weights]
    observation = Colours().reset(seed=0)[0]
    batch = {key: part[None] for key, part in observation.items()}
    action, _ = exported.act_greedy(batch, [0.0], [True], exported.initial_state(1))
    assert action.numpy().tolist() == [policy.act(observation, greedy=True)]
