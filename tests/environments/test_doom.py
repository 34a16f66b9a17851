import contextlib
import os
import pathlib
import tempfile

import cv2
import numpy as np
import psutil
import pytest
import vizdoom

from impala.config.schema import Config
from impala.environments.doom import FAMILY, LEVELS, PyProcessDoom
from impala.errors import UserError

ACTION_COUNTS = {
    "doom_deadly_corridor": 8,
    "doom_deathmatch": 22,
    "doom_freedoom1": 18,
    "doom_freedoom2": 18,
    "doom_my_way_home": 6,
    "doom_take_cover": 3,
}


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(PyProcessDoom(*args)))


@pytest.fixture
def plain_game(tmp_path, monkeypatch):
    """Starts a scenario on the engine as it comes, with its own time limit."""
    monkeypatch.chdir(tmp_path)
    game = vizdoom.DoomGame()

    def start_game(scenario, seed):
        game.load_config(os.path.join(vizdoom.scenarios_path, f"{scenario}.cfg"))
        game.set_window_visible(False)
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_seed(seed)
        game.init()
        return game

    yield start_game
    game.close()


def engine_of(env):
    instance = env._game.get_instance_id()
    engines = [child for child in psutil.Process().children() if child.name() == "vizdoom"]
    (engine,) = [engine for engine in engines if instance in engine.cmdline()]
    return engine


def test_levels_are_all_the_single_player_scenarios():
    left_out = {"cig", "multi", "multi_duel", "doom", "doom2", "oblige"}
    shipped = {name.removesuffix(".cfg") for name in vizdoom.configs}
    assert set(FAMILY.known_levels()) == {f"doom_{name}" for name in shipped - left_out}


@pytest.mark.parametrize("level", LEVELS)
def test_every_scenario_starts_and_takes_every_action(start, level):
    env = start(level, None, 4, 1)
    assert env.action_space.n == ACTION_COUNTS.get(level, 4)
    first = env.initial().copy()
    assert (first.shape, first.dtype) == ((72, 96, 3), np.uint8)
    assert first.std() > 5
    frames = [env.step(action)[2].copy() for action in range(env.action_space.n)]
    assert not np.array_equal(frames[-1], first)


@pytest.mark.parametrize(
    ("scenario", "repeats", "choices", "times_out"),
    [
        ("basic", 4, [0, 2, 3], True),
        ("basic", 7, [0, 2, 3], True),  # 7 does not divide the limit of 300 tics.
        ("predict_position", 4, [0, 2, 3], True),
        ("health_gathering", 4, [0, 1, 2, 3], False),
    ],
)
def test_episodes_equal_the_engines_own(start, plain_game, scenario, repeats, choices, times_out):
    buttons = [[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]]
    env, game = start(f"doom_{scenario}", None, repeats, 3), plain_game(scenario, 3)
    random = np.random.default_rng(0)
    for _ in range(2):
        game.new_episode()
        observation, _ = env.reset()
        while not game.is_episode_finished():
            assert np.array_equal(observation, cv2.resize(game.get_state().screen_buffer, (96, 72)))
            action = random.choice(choices)
            observation, reward, terminated, truncated, _ = env.advance(action)
            assert reward == pytest.approx(game.make_action(buttons[action], repeats))
            assert (terminated or truncated) == game.is_episode_finished()
        assert (terminated, truncated) == (not times_out, times_out)


def test_time_limit_shows_a_fresh_frame(start):
    env = start("doom_predict_position", None, 4, 1)
    env.reset()
    for _ in range(74):
        before = env.advance(2)[0].copy()
    last, _, terminated, truncated, _ = env.advance(2)
    assert (terminated, truncated) == (False, True)
    assert last.std() > 5
    assert not np.array_equal(last, before)


def test_delta_buttons_move_both_ways(start):
    env = start("doom_deathmatch", None, 4, 1)
    env.reset()
    for _ in range(5):  # A player cannot act just after spawning.
        env.advance(0)

    def change(variable, action):
        before = env._game.get_game_variable(variable)
        env.advance(action)
        return (env._game.get_game_variable(variable) - before + 180) % 360 - 180

    angle, pitch = vizdoom.GameVariable.ANGLE, vizdoom.GameVariable.PITCH
    assert [change(angle, 3), change(angle, 4)] == pytest.approx([28, -28], abs=0.1)
    assert [change(pitch, 5), change(pitch, 6)] == pytest.approx([4, -4], abs=0.1)


def test_seeds_give_different_episodes(start):
    first, second = (start("doom_basic", None, 4, seed) for seed in (1, 2))
    assert not all(np.array_equal(first.initial(), second.initial()) for _ in range(3))


def test_the_maker_renders_at_the_smallest_size_that_covers_the_frame():
    maker = FAMILY.maker("doom_basic", Config(width=128, height=128).select(FAMILY.settings), False)
    with contextlib.closing(maker.build(1)) as env:
        assert env.initial().shape == env.observation_space.shape == (128, 128, 3)
        assert (env._game.get_screen_width(), env._game.get_screen_height()) == (200, 150)


def test_ignores_the_working_folder_and_leaves_no_file(start, tmp_path, monkeypatch, capfd):
    working, temporary = tmp_path / "working", tmp_path / "temporary"
    working.mkdir()
    temporary.mkdir()
    (working / "_vizdoom.cfg").write_text("episode_timeout = 4\n")
    monkeypatch.chdir(working)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    env = start("doom_basic", None, 4, 1)
    env.reset()
    assert [env.advance(0)[1:4] for _ in range(3)] == [(-4, False, False)] * 3
    # Nothing is left to remove while it still runs, so even SIGKILL leaves nothing.
    assert pathlib.Path.cwd() == working
    assert not list(temporary.iterdir())
    assert not list(pathlib.Path("/dev/shm").glob(f"*{env._game.get_instance_id()}"))

    engine = engine_of(env)
    env.close()
    env.close()
    assert not engine.is_running()
    assert os.listdir(working) == ["_vizdoom.cfg"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("call", [lambda env: env.advance(0), lambda env: env.reset()])
def test_a_killed_engine_raises_and_spares_its_neighbour(start, call):
    env, neighbour = start("doom_basic", None, 4, 1), start("doom_basic", None, 4, 2)
    env.reset()
    neighbour.reset()
    engine_of(env).kill()
    with pytest.raises((vizdoom.ViZDoomErrorException, vizdoom.ViZDoomUnexpectedExitException)):
        call(env)
    env.close()
    assert neighbour.advance(0)[1] == -4


@pytest.mark.parametrize(
    ("level", "settings", "message"),
    [
        ("doom_basci", {}, r"Did you mean doom_basic\?"),
        ("doom_zzzzzzzzzzzz", {}, "The scenarios are doom_basic, "),
        ("doom_basic", {"env_kwargs": {"skill": 1}}, r"env_kwargs \(skill\) would have no effect"),
    ],
)
def test_check_refuses(level, settings, message):
    assert FAMILY.owns(level)
    with pytest.raises(UserError, match=message):
        FAMILY.check([level], Config(**settings).select(FAMILY.settings))
