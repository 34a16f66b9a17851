"""What the packages of the usual benchmarks need before a network can read them."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Text

from impala import Config, UserError
from impala.environments.families import find_levels, preset
from impala.environments.gym import FromGymnasium, PyProcessGym


def maker_of(level, **settings):
    config = Config(level_name=level, **settings).over(preset(level))
    return find_levels(config, is_test=False).makers[0]


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize(
    ("level", "module", "message"),
    [
        ("MinAtar/Unheard-v1", "minatar", r"needs minatar.*\[minatar\]"),
        ("BabyAI-Unheard-v0", "minigrid", r"needs minigrid.*\[minigrid\]"),
        ("dm_control/unheard-v0", "dm_control", r"needs shimmy\[dm-control\]"),
        ("envpool:Hopper-v5", "envpool", r"needs envpool.*\[envpool\]"),
    ],
)
def test_a_missing_package_is_named(monkeypatch, level, module, message):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=message):
        maker_of(level)


@pytest.mark.long
def test_every_id_of_each_package_is_recognised_and_the_trainer_imports_none():
    run_python("""
import sys, gymnasium
from impala.environments import gym_packages, gym_registry
assert gym_registry.needs_an_import("MiniGrid-Empty-5x5-v0") and "minigrid" not in sys.modules
assert not any(map(gym_packages.package_of, gymnasium.registry))
for package in gym_packages.PACKAGES:
    before = set(gymnasium.registry)
    gym_packages.register_ids(package)
    new = {name for name in set(gymnasium.registry) - before if not name.startswith("GymV2")}
    missed = [name for name in new if gym_packages.package_of(name) != package]
    assert new and not missed, missed
""")


def test_a_mission_is_text_unless_it_is_left_out(capsys):
    env = maker_of("BabyAI-GoToRedBall-v0").build(1)
    assert isinstance(env.observation_space["mission"], Text)
    assert all(env.initial()["mission"].item().endswith("red ball") for _ in range(50))
    assert not capsys.readouterr().out
    assert "mission" not in maker_of("BabyAI-GoToRedBall-v0", missions=False).build(1).initial()


@pytest.mark.parametrize(
    ("wrappers", "small_grids", "top"),
    [
        (["ImgObsWrapper"], True, 10),
        (["FullyObsWrapper", "ImgObsWrapper"], True, 10),
        (["OneHotPartialObsWrapper", "ImgObsWrapper"], True, 10),
        (["FlatObsWrapper"], True, 10),
        (["RGBImgPartialObsWrapper", "FlatObsWrapper"], True, 255),
        (["RGBImgPartialObsWrapper", "ImgObsWrapper"], True, 255),
        (["ImgObsWrapper"], False, 255),  # As in a run from before that setting.
    ],
)
def test_codes_are_declared_as_codes_and_pixels_as_pixels(wrappers, small_grids, top):
    settings = {"env_wrappers": [f"minigrid.wrappers:{name}" for name in wrappers]}
    env = maker_of("minigrid:MiniGrid-DoorKey-5x5-v0", small_grids=small_grids, **settings).build(1)
    assert env.observation_space.high.max() == top >= env.initial().max()


def test_a_stored_setting_cannot_have_highway_env_import_a_library():
    kwargs = {"config": {"other_vehicles_type": "this.Vehicle"}}
    with pytest.raises(UserError, match="standard library"):
        PyProcessGym("highway-fast-v0", {"kwargs": kwargs})


def test_mujoco_plays_the_same_without_its_timers():
    def play(env, step):
        return [step(np.full(3, 0.3, np.float32))[0] for _ in range(5)], env.unwrapped.data.timer

    plain = gymnasium.make("Hopper-v5")
    plain.reset(seed=3)
    expected, timers = play(plain, plain.step)
    assert timers[0].duration > 0
    hosted = gymnasium.make("Hopper-v5")
    ours = FromGymnasium("Hopper-v5", hosted, seed=3)
    ours.reset()
    actual, timers = play(hosted, ours.advance)
    assert timers[0].duration == 0
    np.testing.assert_array_equal(actual, expected)
