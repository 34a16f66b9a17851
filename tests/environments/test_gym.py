import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text import FrozenLakeEnv

from impala.config.schema import Config
from impala.environments.gym import FAMILY, PyProcessGym
from impala.errors import UserError
from impala.workers.hosts import has_vector_env

USER_ENV = """
import gymnasium

class Counter(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(100)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, start=0):
        self.start = start

    def reset(self, *, seed=None, options=None):
        return self.start, {}
"""


class Echo(gymnasium.Env):
    """Always shows `observation`, and pays the action as the reward."""

    def __init__(self, observation_space, observation=0, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(2)
        self.observation = observation

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, action, False, False, {}


def echo(*args, repeats=1, **config):
    spec = EnvSpec("Echo-v0", lambda: Echo(*args), max_episode_steps=5)
    return PyProcessGym("Echo-v0", {"spec": spec, **config}, repeats)


def run_python(code, stdin=b""):
    result = subprocess.run([sys.executable, "-c", code], input=stdin, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield (tmp_path / "users_envs.py").write_text
    sys.modules.pop("users_envs", None)
    gymnasium.registry.pop("Counter-v0", None)


def test_equals_gymnasium_and_seeds_only_the_first_reset():
    ours, theirs = PyProcessGym("CartPole-v1", None, seed=3), gymnasium.make("CartPole-v1")
    np.testing.assert_array_equal(ours.initial(), theirs.reset(seed=3)[0])
    episodes = 0
    for _ in range(50):
        expected, expected_reward, terminated, _, _ = theirs.step(1)
        reward, done, observation = ours.step(1)
        assert (reward, done) == (expected_reward, terminated)
        np.testing.assert_array_equal(observation, theirs.reset()[0] if done else expected)
        episodes += done
    assert episodes >= 4
    assert (reward.dtype, done.dtype, observation.dtype) == (np.float32, np.bool_, np.float32)
    assert not ours.uses_action_masks()


def test_repeats_sum_rewards_and_stop_at_the_time_limit():
    env = echo(spaces.Discrete(1), repeats=3)
    env.reset()
    assert [env.advance(1)[1:4] for _ in range(2)] == [(3, False, False), (2, False, True)]


def test_actions_count_from_zero_and_observations_keep_their_start():
    env = echo(spaces.Discrete(3, start=5), 6, spaces.Discrete(3, start=-1))
    assert env.observation_space == spaces.Discrete(3, start=5)
    assert env.initial() == 6
    assert [env.step(action)[0] for action in range(3)] == [-1, 0, 1]


def test_initial_and_step_have_the_dtypes_of_the_space():
    space = spaces.Dict(z=spaces.Box(0, 1, (2,)), a=spaces.Tuple([spaces.Discrete(2)]))
    env = echo(space, {"a": [True], "z": np.array([0.5, 1.0])})
    for observation in (env.initial(), *(env.step(0)[2] for _ in range(5))):
        assert (observation["z"].dtype, observation["z"].tolist()) == (np.float32, [0.5, 1])
        assert (observation["a"][0].dtype, observation["a"]) == (np.int64, (1,))


def test_blackjack_shows_a_tuple():
    expected = gymnasium.make("Blackjack-v1").reset(seed=2)[0]
    assert PyProcessGym("Blackjack-v1", {}, seed=2).initial() == expected


def test_taxi_has_an_action_mask():
    (taxi,) = [level for level in FAMILY.known_levels() if level.startswith("Taxi-")]
    env = PyProcessGym(taxi)
    assert env.reset()[1]["action_mask"].shape == (6,)
    assert env.uses_action_masks()


@pytest.mark.parametrize("channels", [(), (1,), (3,)])
def test_width_and_height_resize_an_image(channels):
    image = np.zeros((8, 12, *channels), np.uint8)
    image[:, 6:] = 200
    env = echo(spaces.Box(0, 255, image.shape, np.uint8), image, width=2, height=4)
    assert env.observation_space == spaces.Box(0, 255, (4, 2, *channels), np.uint8)
    np.testing.assert_array_equal(env.initial(), image[::2, ::6])


def test_the_maker_leaves_images_as_they_are(monkeypatch):
    space = spaces.Box(0, 255, (8, 12, 3), np.uint8)
    monkeypatch.setitem(gymnasium.registry, "Picture", EnvSpec("Picture", lambda: Echo(space)))
    assert FAMILY.owns("Picture")
    assert (
        FAMILY.maker("Picture", Config().select(FAMILY.settings), False).build(1).observation_space
        == space
    )


@pytest.mark.parametrize(("level", "fits"), [("CartPole-v1", True), ("ale_py:ALE/Pong-v5", False)])
def test_a_vector_environment_is_used_only_if_it_has_the_same_spaces(level, fits):
    maker = FAMILY.maker(level, Config(num_action_repeats=1).select(FAMILY.settings), False)
    assert has_vector_env(maker, maker.find_spaces()) == fits


class DrawnLake(gymnasium.Wrapper):
    def __init__(self, render_mode=None):
        super().__init__(FrozenLakeEnv(render_mode))


@pytest.mark.parametrize("creator", [DrawnLake, lambda render_mode=None: DrawnLake(render_mode)])
def test_a_wrapper_or_a_function_as_the_entry_point_can_draw(creator):
    env = PyProcessGym("Lake-v0", {"spec": EnvSpec("Lake-v0", creator), "render": True})
    env.reset()
    assert env.picture().shape == (256, 256, 3)


def test_observation_size_is_checked():
    assert PyProcessGym("CartPole-v1", {"observation_size": 4}).initial().shape == (4,)
    with pytest.raises(UserError, match="observation_size is 5, but CartPole-v1 shows 4 values"):
        PyProcessGym("CartPole-v1", {"observation_size": 5})


def test_only_the_constructor_imports_the_users_module(write_module):
    write_module(USER_ENV + "gymnasium.register('Counter-v0', Counter)")
    config = Config(env_kwargs={"start": 7})
    FAMILY.check(["users_envs:Counter-v0"], config.select(FAMILY.settings))
    maker = FAMILY.maker("users_envs:Counter-v0", config.select(FAMILY.settings), False)
    assert "users_envs" not in sys.modules
    assert maker.build(1).initial() == 7
    with pytest.raises(UserError, match=r"not register the id Countr-v0\. Did you mean Counter"):
        PyProcessGym("users_envs:Countr-v0")


def test_a_module_that_fails_to_import_is_named(write_module):
    write_module("import absent_dependency")
    with pytest.raises(UserError, match=r"Cannot import users_envs .*'absent_dependency'\.\n"):
        PyProcessGym("users_envs:Counter-v0")


@pytest.mark.parametrize("entry_point", ["Counter", "'__main__:Counter'"])
def test_an_id_registered_in_a_script_works_in_another_process(entry_point):
    maker = run_python(f"""{USER_ENV}
import sys, cloudpickle
from impala import Config
from impala.environments.gym import FAMILY
gymnasium.register("Counter-v0", {entry_point}, kwargs={{"start": 9}})
maker = FAMILY.maker("Counter-v0", Config().select(FAMILY.settings), False)
sys.stdout.buffer.write(cloudpickle.dumps(maker))
""")
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer).build(1).initial())"
    assert run_python(worker, maker) == b"9\n"


def test_cartpole_loads_no_heavy_package():
    loaded = run_python("""
import sys
from impala.environments import atari, doom, gym
gym.PyProcessGym("CartPole-v1").initial()
print(sys.modules.keys() & {"ale_py", "cv2", "tensorflow", "vizdoom"})
""")
    assert loaded == b"set()\n"


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("CartPol-v1", {}, "Unknown Gymnasium id CartPol-v1. Did you mean CartPole-v1"),
        ("absent_module:Env-v0", {}, "Cannot import absent_module .* PYTHONPATH"),
        ("FrozenLake-v1", {"is_slipery": False}, "key is_slipery. Did you mean is_slippery"),
        ("FrozenLake-v1", {"map_name": "5x5"}, "cannot be made with env_kwargs .*5x5"),
    ],
)
def test_constructor_refuses(name, kwargs, message):
    with pytest.raises(UserError, match=message):
        PyProcessGym(name, {"kwargs": kwargs})


@pytest.mark.parametrize(
    ("entry_point", "error", "message"),
    [
        ("absent_engine:Env", UserError, "needs a package that is not installed.*absent_engine"),
        (Echo, UserError, "missing 1 required .*observation_space"),
        (lambda: Echo(spaces.Sequence(spaces.Discrete(2))), UserError, "Sequence.* not supported"),
        (lambda: Echo(spaces.Discrete(1), 0, spaces.Text(5)), UserError, "actions .* Text"),
        (lambda: Echo(spaces.Dict()), UserError, "Dict.* not supported"),
        (lambda: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_an_unusable_environment_says_why(entry_point, error, message):
    with pytest.raises(error, match=message):
        PyProcessGym("Env-v0", {"spec": EnvSpec("Env-v0", entry_point)})


@pytest.mark.parametrize(
    ("level", "message"),
    [
        ("CartPole-v9", "Did you mean CartPole-v1"),
        ("Pong-v5", "Did you mean ALE/Pong-v5"),
        ("envs/mine:Env-v0", "Write my_module:MyEnv-v0"),
        ("envs/mine.py:Env-v0", "There is no file"),
    ],
)
def test_check_refuses(level, message):
    assert FAMILY.owns(level)
    with pytest.raises(UserError, match=message):
        FAMILY.check([level], Config().select(FAMILY.settings))


def test_does_not_own_other_names():
    assert not any(map(FAMILY.owns, ["doom_basic", "explore_goal_locations_small", "CartPole"]))
