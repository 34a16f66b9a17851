"""Levels that are a class or a function, in a module or in a file."""

import os
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import impala
from impala import Config, RunError, UserError, launch
from impala.environments.families import expand
from impala.environments.gym import PyProcessGym
from impala.train import train
from tests.pipeline import SMALL, read_lines

SOURCE = """
from os import system
import gymnasium, numpy
from prizes import PRIZE

class Mine(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}
    observation_space = action_space = gymnasium.spaces.Discrete(9)

    def __init__(self, start=3, render_mode=None):
        self.start, self.render_mode = start, render_mode

    def reset(self, *, seed=None, options=None):
        return self.start, {}

    def step(self, action):
        return 0, PRIZE, True, False, {}

    def render(self):
        return numpy.zeros((8, 8, 3), "uint8")

class Plain:
    pass

def make():
    return Mine(5)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "my envs").mkdir()
    for name in "mine.py", "code.py", "my-env.py":
        (folder / name).write_text(SOURCE)
    (folder / "prizes.py").write_text("PRIZE = 7")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield folder
    for name in "mine", "prizes":
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "home", ["mine", "my envs/mine.py", "my envs/code.py", "my envs/my-env.py"]
)
def test_a_class_or_a_function_needs_no_registration(folder, monkeypatch, home):
    if home == "mine":
        monkeypatch.syspath_prepend(folder)
    assert PyProcessGym(f"{home}:Mine", {"kwargs": {"start": 4}}).initial() == 4
    assert PyProcessGym(f"{home}:make").initial() == 5


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my envs/mine.py:Mien", "no class, function or id Mien. Did you mean Mine"),
        ("my envs/absent.py:Mine", "There is no file .*absent.py"),
        ("my envs/mine.py:Plain", "does not give a gymnasium.Env"),
        ("my envs/mine.py:system", "belongs to Python's standard library"),
        ("os:getcwd", "belongs to Python's standard library"),
        ("gymnasium:make", "belongs to gymnasium"),
        ("gymnasium.envs.classic_control:CartPoleEnv", "or an id that is registered"),
        ("pettingzoo.utils.save_observation:save_observation", "belongs to pettingzoo"),
        ("pettingzoo.utils.wrappers:BaseWrapper", "belongs to pettingzoo"),
        (f"{os.__file__}:getcwd", "belongs to Python or an installed package"),
        (f"{np.__file__}:zeros", "belongs to Python or an installed package"),
        (f"{impala.__file__}:load", "belongs to Python or an installed package"),
        ("link.py:make", "belongs to Python or an installed package"),
    ],
)
def test_a_name_that_is_not_the_users_environment_is_refused(folder, name, message):
    Path("link.py").symlink_to(gymnasium.__file__)
    with pytest.raises(UserError, match=message):
        PyProcessGym(name)


@pytest.mark.parametrize("name", ["doom_envs:Mine", "doom_envs:Mine-v0", "doom_envs.py:Mine"])
def test_a_module_may_be_named_like_a_doom_scenario(name):
    assert expand(name)[1].name == "gym"


def test_a_file_alone_is_told_to_name_its_class():
    with pytest.raises(UserError, match=r"as in mine\.py:MyEnv"):
        expand("mine.py")


def test_an_error_while_importing_shows_the_users_line(folder):
    (folder / "broken.py").write_text("\nsize = undefined\n")
    with pytest.raises(UserError, match=r'(?s)NameError.*broken.py", line 2') as caught:
        PyProcessGym("my envs/broken.py:Mine")
    assert str(caught.value).count("File ") == 1


def test_a_script_that_exits_when_it_is_imported_is_told_to_guard_itself(folder):
    (folder / "script.py").write_text("import sys\nsys.exit(2)\n")
    with pytest.raises(UserError, match=r'(?s)if __name__.*script.py", line 2'):
        PyProcessGym("my envs/script.py:Mine")


def test_a_constructor_that_fails_shows_only_the_users_frames(folder):
    (folder / "broken.py").write_text("def make():\n    return 1 / 0\n")
    with pytest.raises(
        RunError, match=r"(?s)cannot start. ZeroDivision.*line 2, in make"
    ) as caught:
        launch.prepare(Config(level_name="my envs/broken.py:make"))
    assert str(caught.value).count("File ") == 1


@pytest.mark.long
def test_a_run_of_a_file_goes_on_from_another_directory(folder, tmp_path, monkeypatch):
    run = Config(logdir=tmp_path / "run")
    train(run.replace(level_name="my envs/mine.py:Mine", total_environment_frames=32, **SMALL))
    monkeypatch.chdir(folder)
    assert train(run.replace(level_name="mine.py:Mine", total_environment_frames=64)).frames == 64
    monkeypatch.chdir("/")
    assert train(run.replace(mode="test", video=True, test_num_episodes=1)).mean_return == 7
    assert len(list(tmp_path.glob("run/videos/*/*.mp4"))) == 1
    assert train(run.replace(mode="check")).mean_return == 7
    assert {line["return"] for line in read_lines(tmp_path / "run/episodes.jsonl")} == {7}
