"""EnvPool's batches, against EnvPool itself and against batches of one."""

import contextlib

import numpy as np
import pytest
import tree

from impala import Config, UserError, launch
from impala.environments.families import find_levels, preset
from impala.workers.envpool_host import EnvPoolHost
from impala.workers.hosts import SerialHost
from tests.workers.pools import TRAINING, new_pool, rounds

# One id of each main family, with what keeps its episodes short.
LEVELS = {
    "CartPole-v1": {},
    "Taxi-v3": {"max_episode_steps": 30},
    "LunarLander-v3": {},
    "Hopper-v5": {},
    "CartpoleBalance-v1": {"max_episode_steps": 30},
    "FetchReach-v4": {},
    "MiniGrid-LavaGapS5-v0": {},
    "highway-fast-v0": {},
    "Breakout-v5": {"max_episode_steps": 60},
}
ROWS, STEPS = 3, 210


def play_alone(task, row):
    """Returns what EnvPool shows and pays for the action 1, with explicit resets."""
    import envpool

    env = envpool.make_gymnasium(task, seed=[TRAINING.for_row(row, builds=1)], **LEVELS[task])
    action = np.ones((1, *env.action_space.shape), env.action_space.dtype)
    steps, episodes, rewards, is_over = [], [], [], True
    while len(steps) < STEPS:
        if is_over:
            steps.append((env.reset()[0], 0, False, False, True))
            rewards, is_over = [], False
            continue
        observation, (reward,), (terminated,), (truncated,), _ = env.step(action)
        steps.append((observation, reward, terminated, truncated, False))
        rewards.append(float(reward))
        if is_over := terminated or truncated:
            episodes.append((sum(rewards), len(rewards)))
    return steps, episodes


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("task", LEVELS)
def test_steps_and_episodes_agree_with_an_independent_tally(task):
    pool = new_pool(f"envpool:{task}", ROWS, env_kwargs=LEVELS[task], unroll_length=STEPS)
    assert pool._host is EnvPoolHost
    with pool, contextlib.closing(rounds(pool)) as played:
        steps = [next(played) for _ in range(STEPS)]
    for row in range(ROWS):
        expected, episodes = play_alone(task, row)
        reported = [(one.episode_return, one.length) for one in pool.episodes if one.row == row]
        assert len(episodes) > 1 and reported == episodes
        for step, (observation, *rest) in zip(steps, expected, strict=True):
            flags = step.reward, step.terminated, step.truncated, step.first
            assert [values[row] for values in flags] == rest and step.valid[row] != rest[-1]
            for path, shown in tree.flatten_with_path(step.observation):
                own = observation[path[0]][0] if path else observation[0]
                if path == ("mission",):
                    assert shown[row] == own.tobytes().rstrip(b"\0")
                elif not step.terminated[row]:
                    np.testing.assert_array_equal(shown[row], own)


@pytest.mark.parametrize(
    "settings",
    [{"max_episode_steps": 5}, {"env_wrappers": "tests.toy_levels:cut_short"}, {"info_keys": "a"}],
)
def test_what_a_batch_cannot_do_is_done_one_by_one(settings):
    assert new_pool("envpool:CartPole-v1", **settings)._host is SerialHost


def test_a_value_without_bounds_is_not_declared_positive():
    config = Config(level_name="envpool:LunarLander-v3").over(preset("envpool:LunarLander-v3"))
    env = find_levels(config, is_test=False).makers[0].build(1)
    observation, _ = env.reset()
    assert observation.min() < 0 and observation in env.observation_space


@pytest.mark.parametrize(
    ("task", "kwargs", "message"),
    [
        ("Hoper-v5", {}, "Did you mean Hopper-v5"),
        ("TicTacToe-v1", {}, "several players"),
        ("D1Basic-v1", {}, "Use a Doom level"),
        ("Pong-v5", {"episodic_life": True}, "a whole game"),
        ("Pong-v5", {"base_path": "/"}, "must not choose the files"),
        ("Ant-v5", {"xml_file": "other.xml"}, "must not choose the files"),
        ("CartPole-v1", {"num_envs": 8}, "--num_actors"),
        ("CartPole-v1", {"max_episode_step": 8}, "Did you mean max_episode_steps"),
        ("CartPole-v1", {"max_episode_steps": "many"}, "cannot be made with env_kwargs"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, task, kwargs, message):
    config = Config(level_name=f"envpool:{task}", env_kwargs=kwargs, logdir=tmp_path, debug=True)
    with pytest.raises(UserError, match=message):
        launch.prepare(config)
