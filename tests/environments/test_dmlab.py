"""The DeepMind Lab adapter and family, on the stand-in engine."""

import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from impala.config.schema import Config
from impala.environments.dmlab import FAMILY
from impala.environments.dmlab.environment import PyProcessDmLab
from impala.environments.dmlab.levels import DMLAB30, held_out_level
from impala.errors import UserError

TESTS = Path(__file__).resolve().parents[1]
SMALL = {"width": 16, "height": 12}
IMAGE_LEVELS = ["psychlab_arbitrary_visuomotor_mapping", "psychlab_continuous_recognition"]


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "stand_ins")
    monkeypatch.setenv("LAB_STAND_IN_EPISODE_STEPS", "12")
    # Set first, so that the value which the adapter writes is undone afterwards.
    monkeypatch.setenv("LP_NUM_THREADS", "")
    monkeypatch.delenv("LP_NUM_THREADS")
    sys.modules.pop("deepmind_lab", None)
    yield
    sys.modules.pop("deepmind_lab", None)


def build(level="rooms_watermaze", is_test=False, seed=1, **settings):
    maker = FAMILY.maker(level, Config(**{**SMALL, **settings}).select(FAMILY.settings), is_test)
    return pickle.loads(pickle.dumps(maker)).build(seed)


def play(env, action):
    """Returns an episode's observations, rewards and (terminated, truncated) pairs."""
    observations, rewards, ends = [env.reset()[0]], [], []
    while not (ends and any(ends[-1])):
        observation, reward, terminated, truncated, _ = env.advance(action)
        observations.append(observation)
        rewards.append(reward)
        ends.append((terminated, truncated))
    return observations, rewards, ends


def png_header(width, height):
    return b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", width, height)


@pytest.fixture
def dataset(tmp_path):
    (tmp_path / "image").write_bytes(png_header(256, 256))
    (folder := tmp_path / "images").mkdir()
    for number in range(1, 2401):
        os.link(tmp_path / "image", folder / f"{number:04}.png")
    return folder


@pytest.mark.parametrize("is_test", [False, True])
def test_every_level_plays_an_episode_that_ends_as_terminal(is_test):
    levels = [level for level in FAMILY.known_levels() if is_test or not level.endswith("_test")]
    assert len(levels) == (44 if is_test else 42)
    for level in levels:
        env = build(level, is_test)
        observations, _, ends = play(env, 0)
        assert ends == [(False, False)] * 11 + [(True, False)]
        assert all(observation in env.observation_space for observation in observations)
        frame, instruction = observations[0]
        assert (frame.shape, frame.dtype) == ((12, 16, 3), np.uint8)
        assert bool(instruction) == level.startswith("language_")
        assert not env._lab.networking
        env.close()


def test_the_nine_actions_reach_the_engine_in_the_original_order():
    env, seen = build(num_action_repeats=3), []
    env.reset()
    for action in range(env.action_space.n):
        env.advance(action)
        yaw, pitch, strafe, forward, fire, jump, crouch = env._lab.last_action
        assert (pitch, jump, crouch) == (0, 0, 0)
        seen.append((yaw, strafe, forward, fire))
    assert list(zip(*seen, strict=True)) == [
        (0, 0, 0, 0, -20, 20, -20, 20, 0),
        (0, 0, -1, 1, 0, 0, 0, 0, 0),
        (1, -1, 0, 0, 0, 0, 1, 1, 0),
        (0, 0, 0, 0, 0, 0, 0, 0, 1),
    ]
    assert env._lab.num_steps() == 27
    for action in (-1, 9):
        with pytest.raises(ValueError, match="0 to 8"):
            env.advance(action)


def test_the_last_step_gives_its_reward_and_the_next_episodes_first_frame():
    env, build_copy = build(), build()
    paid_action = {0: 1, 85: 2, 170: 3, 255: 8}[env.initial()[0][0, 0, 0]]
    rewards, dones, observations = zip(*(env.step(paid_action) for _ in range(12)), strict=True)
    assert rewards == (1.0,) * 12
    assert dones == (False,) * 11 + (True,)
    build_copy.initial()
    np.testing.assert_array_equal(observations[-1][0], build_copy.initial()[0])


def test_each_episode_has_a_fresh_seed_from_a_repeatable_sequence():
    def frames(env):
        return [env.reset()[0][0].tobytes() for _ in range(5)]

    assert frames(build(seed=1)) == frames(build(seed=np.int64(1)))
    others = frames(build(seed=2)) + frames(build(seed=2**32 + 1)) + frames(build(is_test=True))
    assert len({*frames(build(seed=1)), *others}) == 20


def test_an_instruction_that_changes_in_an_episode_is_passed_on():
    observations, _, _ = play(build("language_select_located_object"), 0)
    assert observations[0][1] == observations[9][1] != observations[10][1]


def test_benchmark_mode_plays_random_actions_on_the_same_maps(caplog):
    env, ordinary, seen = build(benchmark_mode=True), build(), set()
    env.initial()
    ordinary.initial()
    for _ in range(100):
        env.step(0)
        ordinary.step(0)
        seen.add(env._lab.last_action)
    assert len(seen) == 9
    assert env._lab.seed == ordinary._lab.seed
    FAMILY.check(["lt_chasm"], Config(benchmark_mode=True).select(FAMILY.settings))
    assert "random actions" in caplog.text


def test_a_closed_environment_refuses_to_reset():
    env = build()
    env.close()
    env.close()
    with pytest.raises(RuntimeError, match="closed"):
        env.reset()


def test_test_mode_plays_the_twin_with_the_hold_out_settings():
    lab = build("rooms_collect_good_objects_train", is_test=True)._lab
    assert lab.level == "contributed/dmlab30/rooms_collect_good_objects_test"
    assert lab.config == {
        "width": "16",
        "height": "12",
        "logLevel": "WARN",
        "allowHoldOutLevels": "true",
        "mixerSeed": "1611489005",
        "appendCommand": "+set net_enabled 0",
    }
    assert sum(held_out_level(level) != level for level in DMLAB30) == 2


def test_the_hardware_renderer_gets_its_gpu():
    lab = build(renderer="hardware", gpu_device_index=2)._lab
    assert (lab.renderer, lab.config["gpuDeviceIndex"]) == ("hardware", "2")


def test_the_constructor_takes_the_originals_arguments():
    config = {"appendCommand": "+set x 1", "benchmark_mode": 0}
    env = PyProcessDmLab("contributed/dmlab30/rooms_watermaze", config, 4, 1, "/assets")
    assert env.initial()[0].shape == env.observation_space[0].shape == (240, 320, 3)
    assert env._lab.config == {"appendCommand": "+set x 1 +set net_enabled 0"}
    assert sys.modules["deepmind_lab"].runfiles_path() == "/assets"
    assert config == {"appendCommand": "+set x 1", "benchmark_mode": 0}


def test_render_threads_are_off_unless_the_user_chose(monkeypatch):
    build()
    assert os.environ["LP_NUM_THREADS"] == "0"
    monkeypatch.setenv("LP_NUM_THREADS", "2")
    build()
    assert os.environ["LP_NUM_THREADS"] == "2"


def test_engines_share_maps_through_the_cache_folder(tmp_path):
    folder, files = tmp_path / "new/cache", []
    FAMILY.check(DMLAB30, Config(level_cache_dir=str(folder)).select(FAMILY.settings))
    assert not folder.parent.exists()
    for _ in range(2):
        env = build("explore_goal_locations_small", level_cache_dir=str(folder))
        env.reset()
        env.close()
        (entry,) = folder.iterdir()
        files.append(entry.stat().st_ino)
    assert files[0] == files[1]


def test_which_names_are_owned():
    for name in (*DMLAB30, "nav_maze_static_01", "contributed/psychlab/harlow", "dmlab:my/maze"):
        assert FAMILY.owns(name)
    for name in ("doom_basci", "cartpole", "CartPole-v1", "ALE/Pong-v5", "a:B-v0", "lt_chsam", ""):
        assert not FAMILY.owns(name)


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("dmlab:my_levels/maze", "my_levels/maze"),
        ("contributed/psychlab/harlow", "contributed/psychlab/harlow"),
        ("dmlab:rooms_watermaze", "contributed/dmlab30/rooms_watermaze"),
        (
            "contributed/dmlab30/rooms_exploit_deferred_effects_train",
            "contributed/dmlab30/rooms_exploit_deferred_effects_test",
        ),
    ],
)
def test_other_spellings_name_the_engines_script(name, script):
    assert FAMILY.maker(name, Config().select(FAMILY.settings), True).kwargs["level"] == script


@pytest.mark.parametrize(
    ("level", "settings", "message"),
    [
        ("dmlab:../maze", {}, "not a DeepMind Lab level name"),
        ("dmlab:/maze", {}, "not a DeepMind Lab level name"),
        ("dmlab:", {}, "not a DeepMind Lab level name"),
        ("contributed/../../maze", {}, "not a DeepMind Lab level name"),
        ("contributed/dmlab30/rooms_watermase", {}, "Did you mean rooms_watermaze"),
        ("rooms_collect_good_objects_test", {}, "Train on rooms_collect_good_objects_train"),
        ("contributed/dmlab30/rooms_collect_good_objects_test", {}, "held out"),
        ("lt_chasm", {"width": 97}, "multiple of 4, not 97. Try --width=100"),
        ("lt_chasm", {"height": 70}, "--height=72"),
        ("lt_chasm", {"env_kwargs": {"a": 1}}, "takes no keyword arguments"),
        ("lt_chasm", {"dataset_path": __file__}, "dataset_path .* is not a folder"),
        ("lt_chasm", {"level_cache_dir": __file__}, "level_cache_dir .* is not a folder"),
        ("lt_chasm", {"level_cache_dir": f"{__file__}/maps"}, r"\.py is not a folder"),
    ],
)
def test_bad_input_is_refused(level, settings, message):
    with pytest.raises(UserError, match=message):
        FAMILY.check([level], Config(**settings).select(FAMILY.settings))


def test_a_read_only_cache_folder_is_refused(tmp_path, monkeypatch):
    # Permission bits do not bind root, who often runs the tests.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(UserError, match="not writable"):
        FAMILY.check(["lt_chasm"], Config(level_cache_dir=str(tmp_path)).select(FAMILY.settings))


def test_a_held_out_level_may_be_tested(caplog):
    FAMILY.check(["rooms_collect_good_objects_test"], Config(mode="test").select(FAMILY.settings))
    assert caplog.messages == []


@pytest.mark.parametrize("dataset_path", ["", "dummy"])
def test_without_images_two_levels_run_on_dummy_with_one_warning(dataset_path, caplog):
    FAMILY.check(DMLAB30, Config(dataset_path=dataset_path).select(FAMILY.settings))
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("impala", "WARNING")
    assert " and ".join(IMAGE_LEVELS) in record.getMessage()
    for level in IMAGE_LEVELS:
        assert build(level, dataset_path=dataset_path)._lab.config["datasetPath"] == "dummy"


def test_a_whole_dataset_reaches_the_engine_by_its_absolute_path(dataset, monkeypatch, caplog):
    monkeypatch.chdir(dataset.parent)
    FAMILY.check(DMLAB30, Config(dataset_path="images").select(FAMILY.settings))
    assert caplog.messages == []
    assert build(IMAGE_LEVELS[0], dataset_path="images")._lab.config["datasetPath"] == str(dataset)


@pytest.mark.parametrize(
    "level",
    [
        "contributed/psychlab/harlow",
        "dmlab:contributed/psychlab/continuous_recognition",
        "contributed/psychlab/arbitrary_visuomotor_mapping",
        "contributed/psychlab/memory_suite_01/continuous_recognition_train",
        "contributed/psychlab/memory_suite_01/arbitrary_visuomotor_mapping_holdout_extrapolate",
    ],
)
def test_contributed_levels_get_the_images_or_else_plain_colours(level, dataset, caplog):
    FAMILY.check([level, "contributed/psychlab/odd_one_out"], Config().select(FAMILY.settings))
    assert f"Without --dataset_path, {level} will show plain colours" in caplog.text
    for given, passed in ("", "dummy"), (str(dataset), str(dataset)):
        env = build(level, dataset_path=given)
        env.reset()
        assert env._lab.config["datasetPath"] == passed


def test_one_bad_image_is_named(dataset):
    config, image = Config(dataset_path=str(dataset)), dataset / "2400.png"
    image.unlink()
    with pytest.raises(UserError, match=r"lacks 1 of its 2400 images, starting with 2400\.png"):
        FAMILY.check(DMLAB30, config.select(FAMILY.settings))
    for content, fault in [(png_header(256, 128), "is 256x128"), (b"", "is not a PNG")]:
        image.write_bytes(content)
        with pytest.raises(UserError, match=f"2400.png {fault}"):
            FAMILY.check(DMLAB30, config.select(FAMILY.settings))


def test_a_missing_engine_gives_one_message_with_a_way_forward(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepmind_lab", None)
    assert list(FAMILY.known_levels()) == []
    for attempt in (lambda: FAMILY.check(DMLAB30, Config().select(FAMILY.settings)), build):
        with pytest.raises(UserError, match=r"google-deepmind/lab.*--level_name=doom_basic"):
            attempt()


def test_checking_loads_neither_the_engine_nor_tensorflow():
    code = (
        "import sys; from impala import Config; from impala.environments import dmlab\n"
        "dmlab.FAMILY.check(['lt_chasm'], Config().select(dmlab.FAMILY.settings))\n"
        "dmlab.FAMILY.maker('lt_chasm', Config().select(dmlab.FAMILY.settings), False)\n"
        "assert not {'deepmind_lab', 'tensorflow'} & set(sys.modules)"
    )
    path = os.pathsep.join([str(TESTS.parent), str(TESTS / "stand_ins")])
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": path}, check=True)
