"""oneDNN's reference kernels are hundreds of times slower than its others, so none may run."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from benchmarks.synthetic import random_batch
from impala.networks.serving import ServedPolicy
from impala.specs.trajectory import bare_step
from tests.networks import reference
from tests.networks.helpers import assert_near, at, build, image

CUSTOM = "tests.networks.test_kernels:ConvolutionalTorso"


class ConvolutionalTorso(snt.Module):
    def __init__(self):
        super().__init__()
        self.convolution = snt.Conv2D(8, 3)

    def __call__(self, observation):
        maps = self.convolution(observation["frame"])
        return tf.reduce_mean(maps, [1, 2]) + tf.cast(observation["choice"], tf.float32)


def space_for(torso):
    # The deep torso pools these frames down to maps that are smaller than its filters.
    frame = image(11, 11, 3) if torso == "deep" else image(36, 36, 3)
    return spaces.Dict(frame=frame, choice=spaces.MultiDiscrete([4], np.uint16))


def play_and_learn_on_single_rows():
    for torso in ("nature", "deep", CUSTOM):
        space = space_for(torso)
        agent, _ = build(space, torso=torso)
        steps = random_batch(agent, space, 1, 1).steps
        step, served = at(steps, 0), ServedPolicy(agent, space)
        print("case", torso, flush=True)
        arguments = step.observation, step.reward, step.first, served.initial_state(1)
        act = tf.function(served.act, autograph=False)
        act.get_concrete_function(*served.input_specs, None, None)(*arguments, None, None)
        with tf.GradientTape() as tape:
            baseline = agent.unroll(steps, ()).baseline
        tape.gradient(baseline, agent.named_weights())


def test_no_reference_kernel_runs():
    code = f"import {__name__} as tests; tests.play_and_learn_on_single_rows()"
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "ONEDNN_VERBOSE": "1", "TF_ENABLE_ONEDNN_OPTS": "1"}
        | {"CUDA_VISIBLE_DEVICES": ""},
        text=True,
    )
    cases = output.split("case ")[1:]
    assert len(cases) == 3
    for case in cases:
        convolutions = [line for line in case.splitlines() if ",exec,cpu,convolution," in line]
        assert any("forward" in line for line in convolutions)
        assert any("backward_weights" in line for line in convolutions)
        assert [line for line in convolutions if ",convolution,ref" in line] == []


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("torso", ["shallow", CUSTOM])
def test_a_row_alone_gives_what_it_gives_in_a_batch(torso, jit_compile):
    space = space_for(torso)
    agent, _ = build(space, torso=torso)
    observation = at(random_batch(agent, space, 1, 3).steps.observation, 0)

    def logits(observation):
        return agent.policy(bare_step(observation, tf.zeros([1, 0], tf.bool)), ())[0].logits

    any_batch = tf.function(
        logits, ServedPolicy(agent, space).input_specs[:1], autograph=False, jit_compile=jit_compile
    )
    expected = logits(observation)
    for rows in (slice(3), slice(1, 2)):
        assert_near(any_batch(at(observation, rows)), expected[rows], 1e-5)
        assert_near(logits(at(observation, rows)), expected[rows], 1e-5)


def test_a_row_alone_has_the_gradient_of_the_plain_network():
    space = image(36, 36, 3)
    agent, _ = build(space)
    steps, weights = random_batch(agent, space, 1, 1).steps, agent.named_weights()
    with tf.GradientTape(persistent=True) as tape:
        actual = agent.unroll(steps, ()).baseline[0]
        features = reference.torso(weights, "nature", steps.observation[0])
        expected = reference.linear(weights, "baseline", features)
    kernel = weights["torso/conv_0/w"]
    assert np.any(tape.gradient(expected, kernel))
    assert_near(tape.gradient(actual, kernel), tape.gradient(expected, kernel), 1e-4)
