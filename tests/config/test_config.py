import contextlib
import dataclasses
import importlib
import re
from pathlib import Path

import pytest

import impala
from impala import Config, UserError
from impala.config.files import format_yaml, parse_yaml, read_presets, read_settings
from impala.config.flags import parse_flags
from impala.config.schema import FIELDS
from impala.environments.families import preset
from impala.runs.settings import for_stored_run
from impala.storage.folder import RunFolder


def test_the_original_flags_keep_their_defaults():
    original = {
        "mode": "train",
        "test_num_episodes": 10,
        "task": -1,
        "job_name": "learner",
        "total_environment_frames": 10**9,
        "num_action_repeats": 4,
        "num_actors": 4,
        "batch_size": 2,
        "unroll_length": 100,
        "seed": 1,
        "entropy_cost": 0.00025,
        "baseline_cost": 0.5,
        "discounting": 0.99,
        "reward_clipping": "abs_one",
        "level_name": "explore_goal_locations_small",
        "dataset_path": "",
        "width": 96,
        "height": 72,
        "learning_rate": 0.00048,
        "decay": 0.99,
        "momentum": 0,
        "epsilon": 0.1,
    }
    config = Config().over(preset("rooms_watermaze"))
    assert {name: getattr(config, name) for name in original} == original


def test_a_flag_beats_the_file_which_beats_the_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text("batch_size: 7\nunroll_length: 9")
    flags = [f"--config={tmp_path / 'mine.yaml'}", "--batch-size", "2", "--nonative_vector_env"]
    config = parse_flags(flags).over(preset("CartPole-v1"))
    # 2 is also the default, and still counts as chosen.
    assert (config.batch_size, config.unroll_length) == (2, 9)
    assert (config.num_action_repeats, config.native_vector_env) == (1, False)


def test_both_spellings_of_a_pettingzoo_id_get_its_preset():
    own = preset("pettingzoo:classic/tictactoe-v3")
    assert preset("pettingzoo:classic/tictactoe_v3") == own != preset("pettingzoo:my_game")


def test_replace_leaves_room_for_the_preset():
    assert Config(batch_size=2).replace(core="lstm").given() == {"batch_size": 2, "core": "lstm"}
    with pytest.raises(TypeError, match=r"config\.replace"):
        dataclasses.replace(Config(), core="lstm")


@pytest.mark.parametrize(
    "content",
    [
        b"learning_rate: 0.0001\ntotal_environment_frames: 1000000000\ntorso: mlp\n",
        b"\xef\xbb\xbflearning_rate: 1e-4\r\n\r\ntotal_environment_frames: 1e9\r\ntorso: mlp\r\n",
        b"# Mine\n---\nLearning-Rate: '1E-4'\ntotal-environment-frames: 1_000_000_000\ntorso: MLP",
        "learning_rate: 1.0e-4\ntotal_environment_frames: 1e+9\ntorso: mlp".encode("utf-16"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "mine.yaml").write_bytes(content)
    given = parse_flags([f"--config={tmp_path / 'mine.yaml'}"]).given()
    assert given == {"learning_rate": 1e-4, "total_environment_frames": 10**9, "torso": "mlp"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", "seed is set twice"),
        ("batch-size: 1\nbatch_size: 2", "batch_size twice"),
        ("seed=1", "name: value"),
        ("seed: [", "not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("batch_size: 2.5", "whole number"),
        ("batch_size: true", "whole number"),
        ("learning_rate: 0,001", "finite number"),
        ("debug: perhaps", "true or false"),
        ("env_kwargs: 3", "mapping"),
        ("env_kwargs: {size:8}", "has size:8. Write a colon and a space"),
        ("env_kwargs:\n\tsize: 8", "at line 2.* It has tabs"),
        ("seed: 1\ntorso:\xa0mlp\ncore: none", "It has no-break spaces"),
        ("env_wrappers:", "env_wrappers has no value"),
        ("opponents: {psro: 3}", "must be a list"),
        ("checkpoint: 1000", "not 1000. Put it in quotes"),
        ("logdir: 2024-01-31", "not 2024-01-31. Put it in quotes"),
        ("logdir: 2024-31-01", "not valid YAML: month"),
        ("max_seconds: 1:30", "finite number, not '1:30'"),
        pytest.param("#" * 2**21, "too large", id="huge"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        parse_flags([f"--config={tmp_path / 'mine.yaml'}"])


def test_a_file_in_a_windows_code_page_is_told_to_be_utf_8(tmp_path):
    (tmp_path / "mine.yaml").write_text("# Réglages\nseed: 1", encoding="cp1252")
    with pytest.raises(UserError, match=r"position 3\. Save it as UTF-8"):
        read_settings(tmp_path / "mine.yaml")


def test_padded_numbers_are_decimal_and_a_tilde_is_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.yaml").write_text("seed: 010\nenv_kwargs: {size: 012, mask: 0x10}")
    given = parse_flags(["--config=~/mine.yaml"]).given()
    assert given == {"seed": 10, "env_kwargs": {"size": 12, "mask": 16}}


@pytest.mark.parametrize("written", ["a,b", "a, b, ", "[a, b]", "['a', 'b']", '("a", "b")'])
def test_a_list_reads_the_same_however_it_was_typed(written):
    assert Config(info_keys=written).info_keys == ("a", "b")


def test_text_that_looks_like_a_number_survives_storing():
    settings = {"env_kwargs": {"name": "1e5", "rate": 1e-7, "on": "yes", "id": "010"}}
    assert parse_yaml(format_yaml(settings), "test") == settings


PRESETS = sorted(Path(impala.__file__).parent.glob("configs/**/*.yaml"))


# The agents' presets hold no Config, and are checked in tests/agents.
@pytest.mark.parametrize("path", [p for p in PRESETS if p.parent.name != "agents"], ids=str)
def test_presets_hold_valid_settings(path):
    settings = read_settings(path)
    assert Config(**settings).given().keys() == settings.keys()


def test_every_part_selects_settings_that_exist_with_their_types():
    found = []
    for path in Path(impala.__file__).parent.rglob("*.py"):
        module = ".".join(path.relative_to(Path(impala.__file__).parents[1]).with_suffix("").parts)
        for name in re.findall(r"^class (\w+Settings)\(NamedTuple", path.read_text(), re.MULTILINE):
            found.append(kind := getattr(importlib.import_module(module), name))
            selected = Config(seed=7, unroll_length=9).select(kind)
            for field in kind._fields & FIELDS.keys():
                assert kind.__annotations__[field] == FIELDS[field].type, (name, field)
            assert getattr(selected, "seed", 7) == 7 and getattr(selected, "unroll_length", 9) == 9
    assert len(found) > 10


@pytest.mark.parametrize(
    ("change", "in_training", "in_a_test"),
    [
        ({"learning_rate": 0.1}, True, True),
        ({"seed": 2}, False, True),
        ({"reward_scale": 0.5}, False, False),
        ({"core_size": 8}, False, False),
    ],
)
def test_a_settings_scope_says_when_it_may_change(change, in_training, in_a_test):
    before, folder = Config(level_name="CartPole-v1"), RunFolder(Path("run"))
    for mode, may in ("train", in_training), ("test", in_a_test):
        with (
            contextlib.nullcontext() if may else pytest.raises(UserError, match=next(iter(change)))
        ):
            _, changes = for_stored_run(Config(mode=mode, **change), before, folder)
            assert changes.keys() == change.keys()


def test_a_file_in_sections_is_told_apart_from_a_misspelt_mapping(tmp_path):
    (file := tmp_path / "ppo.yml").write_text("atari:\n  n_envs: 8\nCartPole-v1:\n  n_envs: 2\n")
    with pytest.raises(UserError, match="divided into sections"):
        parse_flags([f"--config={file}"])
    file.write_text("env_kwarg:\n  size: 8\n")
    with pytest.raises(UserError, match="Did you mean env_kwargs"):
        parse_flags([f"--config={file}"])


def test_an_earlier_runs_file_repeats_its_behaviour_in_settings_that_it_lacks(tmp_path):
    (file := tmp_path / "config.yaml").write_text("format_version: 3\nlevel_name: doom_take_cover")
    config = parse_flags([f"--config={file}"]).over(read_presets(["doom"]))
    assert (config.game_variables, config.stacked_images) == (("auto",), False)
