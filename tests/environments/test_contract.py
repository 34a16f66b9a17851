"""What holds for every family, both unbatched and in a worker's batch."""

import json

import numpy as np
import pytest
import tensorflow as tf

from impala import Config
from impala.environments import create_atari_environment, create_environment
from impala.environments.families import find_levels, preset
from impala.py_process import PyProcessHook
from impala.workers.hosts import Assignment, HostSettings, SerialHost, VectorHost
from impala.workers.method_calls import CallLog
from impala.workers.observation_store import ObservationStore
from impala.workers.plan import Seeds, evaluation_plans, training_plans
from impala.workers.step_buffer import RowLayout, RowStatus

LEVELS = [
    "CartPole-v1",
    "Blackjack-v1",
    "Taxi-v4",
    "doom_basic",
    "ALE/Breakout-v5",
    "rooms_watermaze",
    "craft_get_wood",
    "exchange",
    "envpool:CartPole-v1",
    "envpool:MiniGrid-LavaGapS5-v0",
]
MORE_OF_ENVPOOL = [
    "FrozenLake-v1",
    "LunarLander-v3",
    "Hopper-v5",
    "CartpoleBalance-v1",
    "Breakout-v5",
]


def host_for(level, cls=SerialHost, seed=1):
    config = Config(level_name=level).over(preset(level))
    makers = find_levels(config, is_test=False).makers
    layouts, plans = [RowLayout(makers[0].find_spaces(), 1)], training_plans(1, 1)
    settings = config.replace(debug=True).select(HostSettings)
    stores = [ObservationStore(layouts[0].stored_parts(), capacity=1)]
    seeds = Seeds(seed, 0, False)
    return cls(Assignment(makers, layouts, stores, CallLog(1), 0, plans, [0], seeds, settings))


def take_step(host, action):
    """Returns (status, step, events) of a host with one row."""
    slots = [np.zeros(1, np.int32)] * bool(host._assignment.stores[0].parts)
    _, events = host.step(np.array([action]), *slots)
    (buffer,) = host._buffers
    return *tf.nest.map_structure(np.array, (buffer.status, buffer.step)), np.array(events)


@pytest.mark.parametrize("level", LEVELS)
def test_a_flow_environment_reports_whole_episodes(lab, level):
    create = create_atari_environment if level.startswith("ALE") else create_environment
    env = create(level, seed=1)

    @tf.function
    def play_episode(state):
        output, state = env.step(1, state)
        total, steps = output.reward, 1
        while not output.done:
            output, state = env.step(1, state)
            total, steps = total + output.reward, steps + 1
        return output, state, total, steps

    with PyProcessHook():
        first, state = env.initial()
        assert (first.reward, first.done, first.info) == (0, True, (0, 0))
        for _ in range(2):
            output, state, total, steps = play_episode(state)
            assert output.info == (total, steps)
            tf.nest.assert_same_structure(output.observation, first.observation)


@pytest.mark.parametrize("level", [*LEVELS, *(f"envpool:{task}" for task in MORE_OF_ENVPOOL)])
def test_a_host_shows_exactly_what_a_lone_environment_does(lab, level):
    """Every action that is trained on reaches the simulator, and no other does."""
    host = host_for(level)
    assignment = host._assignment
    lone = assignment.makers[0].build(assignment.seeds.for_row(0, builds=1))
    actions = assignment.layouts[0].spaces.action
    actions.seed(0)
    try:
        status, step, _ = take_step(host, actions.sample())
        assert (status, step.first, step.valid) == (RowStatus.STARTS, True, False)
        shown, rewards, episodes = lone.reset()[0], [], 0
        while episodes < 3:
            np.testing.assert_equal(tf.nest.map_structure(lambda a: a[0], step.observation), shown)
            action = actions.sample()
            was_closing = step.truncated[0]
            status, step, events = take_step(host, action)
            assert status == RowStatus.CONTINUES and step.valid != was_closing
            if was_closing:
                assert step.first
                shown = lone.reset()[0]
                continue
            shown, reward, terminated, truncated, info = lone.advance(action)
            rewards.append(reward)
            assert step.reward == np.float32(reward)
            assert step.terminated == (terminated or bool(info.get("life_lost")))
            assert (step.truncated, step.first) == (truncated and not terminated, terminated)
            assert bool(events.item()) == (terminated or truncated)
            if terminated or truncated:
                (episode,) = json.loads(events.item())["episodes"]
                assert (episode[2], episode[3]) == (
                    sum(rewards),
                    len(rewards),
                )
                rewards, episodes = [], episodes + 1
            if terminated:
                shown = lone.reset()[0]
    finally:
        host.close()
        lone.close()


def test_a_native_vector_environment_keeps_the_same_rules():
    host = host_for("CartPole-v1", VectorHost)
    _, step, _ = take_step(host, 0)
    length, endings = 0, []
    while len(endings) < 4:
        _, _, angle, spin = step.observation[0]
        balances = len(endings) % 2
        action = int(angle + 0.3 * spin + 0.01 * step.observation[0, :2] @ [1, 5] > 0) * balances
        was_closing = step.terminated[0] or step.truncated[0]
        _, step, events = take_step(host, action)
        assert step.first == was_closing != step.valid
        length += int(step.valid[0])
        if events.item():
            (episode,) = json.loads(events.item())["episodes"]
            assert episode[2] == episode[3] == length
            endings.append((bool(step.terminated[0]), bool(step.truncated[0]), length == 500))
            length = 0
    assert endings == [(True, False, False), (False, True, True)] * 2


def test_seeds_differ_by_row_resume_and_purpose():
    def seeds(**changes):
        base = Seeds(1, 0, False)._replace(**changes)
        return {base.for_row(row, builds) for row in range(50) for builds in (1, 2)}

    variants = [seeds(), seeds(seed=2), seeds(resumes=1), seeds(worker_restarts=1)]
    training, testing = set().union(*variants), seeds(is_test=True)
    assert len(training) == 400 and max(training | testing) < 2**31
    assert ({seed % 2 for seed in training}, {seed % 2 for seed in testing}) == ({0}, {1})


def test_levels_are_dealt_in_turn_and_test_episodes_are_fixed_beforehand():
    assert [plan.levels for plan in training_plans(48, 30)] == [(row % 30,) for row in range(48)]
    assert [plan.levels for plan in evaluation_plans(4, 2, 3)] == [(0, 0), (0, 1), (1,), (1,)]
