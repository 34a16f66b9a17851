import subprocess
import sys

import ale_py
import cv2
import gymnasium
import numpy as np
import pytest

from impala.config.schema import Config
from impala.environments import atari
from impala.environments.atari import FAMILY, FrameStack, PyProcessAtari
from impala.environments.families import find_levels, preset
from impala.errors import UserError
from impala.runs import settings


def reference(env_id, config, repeats, **kwargs):
    usual = gymnasium.spec(env_id).kwargs["repeat_action_probability"]
    env = gymnasium.make(
        env_id,
        frameskip=1,
        repeat_action_probability=config.get("sticky_actions", usual),
        full_action_space=config.get("full_action_space", False),
        **kwargs,
    )
    env = gymnasium.wrappers.AtariPreprocessing(
        env,
        noop_max=config.get("noop_max", 30),
        frame_skip=repeats,
        screen_size=(config.get("width", 84), config.get("height", 84)),
    )
    return gymnasium.wrappers.FrameStackObservation(env, 4)


@pytest.mark.parametrize(
    ("env_id", "config", "repeats", "frame_limit", "ends_by"),
    [
        ("ALE/Breakout-v5", {}, 4, 108_000, "termination"),
        ("SpaceInvadersNoFrameskip-v4", {"sticky_actions": 0.25}, 3, 108_000, "termination"),
        ("ALE/Pong-v5", {"full_action_space": True, "noop_max": 0}, 4, 602, "truncation"),
        ("ALE/Pong-v5", {"width": 96, "height": 72}, 1, 300, "truncation"),
        ("ALE/AirRaid-v5", {}, 4, 400, "truncation"),  # Its screen has 250 rows.
    ],
)
def test_equals_gymnasium_over_episode_ends(
    monkeypatch, env_id, config, repeats, frame_limit, ends_by
):
    monkeypatch.setattr(atari, "MAX_EPISODE_FRAMES", frame_limit)
    ours = PyProcessAtari(env_id, config, repeats, 5)
    theirs = reference(env_id, config, repeats, max_num_frames_per_episode=frame_limit)
    assert ours.action_space == theirs.action_space
    random = np.random.default_rng(0)
    rewards = []
    for seed in (5, None):
        expected, expected_info = theirs.reset(seed=seed)
        observation, _ = ours.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            assert np.array_equal(observation, np.moveaxis(expected, 0, -1))
            lives = expected_info["lives"]
            action = int(random.integers(ours.action_space.n))
            expected, *outcome, expected_info = theirs.step(action)
            observation, reward, terminated, truncated, info = ours.advance(action)
            assert [reward, terminated, truncated] == outcome
            assert info.get("life_lost", False) == (expected_info["lives"] < lives)
            rewards.append(reward)
        assert (terminated, truncated) == (ends_by == "termination", ends_by == "truncation")
    assert any(rewards)


@pytest.mark.parametrize("frame_limit", [201, 203, 204])
def test_time_limit_shows_the_true_last_screen(monkeypatch, frame_limit):
    monkeypatch.setattr(atari, "MAX_EPISODE_FRAMES", frame_limit)
    env = PyProcessAtari("ALE/Pong-v5", {"noop_max": 0}, 4, 1)
    env.reset()
    steps = [env.advance(0) for _ in range(51)]
    assert [step[3] for step in steps] == [False] * 50 + [True]

    raw = ale_py.AtariEnv("pong", obs_type="grayscale", frameskip=1, repeat_action_probability=0)
    raw.reset()
    screens = [raw.step(0)[0] for _ in range(frame_limit)]
    last = np.maximum(*screens[-2:]) if frame_limit % 4 == 0 else screens[-1]
    expected = cv2.resize(last, (84, 84), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(steps[-1][0][..., -1], expected)


@pytest.mark.parametrize(("reported", "expected"), [(True, 5), (False, 0)])
def test_a_game_goes_on_through_lost_lives(reported, expected):
    env = PyProcessAtari("ALE/Breakout-v5", {"terminal_on_life_loss": reported}, 4, 1)
    env.reset()
    lost, terminated = 0, False
    while not terminated:
        _, _, terminated, _, info = env.advance(1)
        lost += info.get("life_lost", False)
    assert lost == expected


@pytest.mark.parametrize(
    ("height", "width"), [(84, 84), (105, 80), (42, 42), (72, 96), (210, 160), (84, 200), (420, 84)]
)
def test_shrinking_changed_rows_equals_shrinking_the_screen(height, width):
    random = np.random.default_rng(0)
    screen = np.zeros((210, 160), np.uint8)
    stack = FrameStack(screen.shape, height, width)
    for rows in (210, 0, 1, 3, 20, 100, 1):
        screen[random.choice(210, rows, replace=False)] = random.integers(256, size=(rows, 160))
        expected = cv2.resize(screen, (width, height), interpolation=cv2.INTER_AREA)
        np.testing.assert_array_equal(stack.push(screen)[..., -1], expected)


def test_the_third_of_three_arguments_is_the_seed():
    def play(env):
        env.initial()
        return np.array([env.step(2)[2].copy() for _ in range(20)])

    short = play(PyProcessAtari("ALE/Pong-v5", None, 7))
    assert (short.shape, short.dtype) == ((20, 84, 84, 4), np.uint8)
    assert np.array_equal(short, play(PyProcessAtari("ALE/Pong-v5", None, 4, 7)))
    assert np.array_equal(short, play(PyProcessAtari("ALE/Pong-v5", None, seed=7)))
    assert not np.array_equal(short, play(PyProcessAtari("ALE/Pong-v5", None, seed=8)))


def test_the_maker_carries_the_settings():
    config = Config(width=42, height=50, full_action_space=True)
    env = FAMILY.maker("PongNoFrameskip-v4", config.select(FAMILY.settings), False).build(3)
    assert env.initial().shape == env.observation_space.shape == (50, 42, 4)
    assert env.action_space.n == 18
    env.close()
    env.close()


def test_in_a_list_skiing_has_all_18_actions_like_the_other_games():
    def play(action, **config):
        env = PyProcessAtari("ALE/Skiing-v5", config, 4, 1)
        env.reset()
        return env.action_space.n, [env.advance(action)[0] for _ in range(20)][-1].tobytes()

    of_a_list = {name: preset("atari57")[name] for name in ("full_action_space", "all_buttons")}
    still, fire, right = (play(action, **of_a_list) for action in (0, 1, 3))
    assert still[0] == 18 and still == fire != right
    assert play(1) == (3, right[1])
    assert play(0, full_action_space=True)[0] == 9  # Stored agents have that many outputs.


def test_prints_nothing():
    code = "from impala.environments.atari import *; PyProcessAtari('ALE/Pong-v5').initial()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_owns_and_knows_both_forms_of_id():
    for level in ("ALE/Pong-v5", "PongNoFrameskip-v4"):
        assert FAMILY.owns(level)
        assert level in FAMILY.known_levels()
    assert not any(map(FAMILY.owns, ["CartPole-v1", "ale_py:ALE/Pong-v5", "m:ANoFrameskip-v4"]))


@pytest.mark.parametrize(
    ("levels", "settings", "message"),
    [
        (["ALE/Pnog-v5"], {}, "Did you mean ALE/Pong-v5"),
        (["PongNoFrameskip-v0"], {}, "Did you mean PongNoFrameskip-v4"),
        (["ALE/Pong-v5"], {"env_kwargs": {"mode": 1}}, r"env_kwargs \(mode\) would have no effect"),
        (["ALE/Pong-v5", "ALE/Breakout-v5"], {}, "needs --full_action_space"),
    ],
)
def test_check_refuses(levels, settings, message):
    with pytest.raises(UserError, match=message):
        FAMILY.check(levels, Config(**settings).select(FAMILY.settings))


def test_check_accepts_games_that_share_all_actions():
    FAMILY.check(
        ["ALE/Pong-v5", "ALE/Breakout-v5"], Config(full_action_space=True).select(FAMILY.settings)
    )


@pytest.mark.parametrize(
    ("given", "chance"),
    [
        ({"level_name": "ALE/Pong-v5"}, 0.25),
        ({"level_name": "ALE/Pong-v5", "sticky_actions": 0}, 0),
        ({"level_name": "PongNoFrameskip-v4"}, 0),
        ({"level_name": "atari57"}, 0),
        ({"level_name": "ALE/Pong-v5,BoxingNoFrameskip-v4"}, 0.25),
        ({"level_name": "BoxingNoFrameskip-v4,ALE/Pong-v5"}, 0),
    ],
)
def test_an_id_has_the_sticky_actions_that_it_has_elsewhere(given, chance):
    config = settings.for_new_run(Config(**given), None)
    env = find_levels(config, is_test=False).makers[0].build(1)
    assert env._sticky_chance == chance
