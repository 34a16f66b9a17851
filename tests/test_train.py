"""The command line, as users meet it."""

import importlib.metadata
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
import termios

import pytest
import yaml

from impala import launch
from impala.config.flags import parse_flags
from impala.config.schema import FIELDS
from impala.config.synonyms import SYNONYMS
from impala.train import main
from impala.workers.pool import EnvironmentPool
from tests.pipeline import start_command


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("trained")
    assert main(["--level_name=CartPole-v1", f"--logdir={logdir}", "--max_seconds=0.5"]) == 0
    return logdir


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--level_name=doom_basci", "Did you mean doom_basic?"),
        ("--level_name=cartpole", "Did you mean CartPole-v"),
        ("--level_name=ALE/Pongg-v5", "Did you mean ALE/Pong-v5?"),
        ("--level_name=../../etc/passwd", "Unknown level"),
        ("--level_name=no_module:Env-v0", "Cannot import no_module"),
        ("--level_name=tests.toy_levels:Graphs-v0", "Graph(Discrete(2), None), which is not"),
        ("--level_name=CartPole-v1 --torso=absent:Torso", "Cannot import absent for torso"),
        ("--level_name=CartPole-v1 --env_wrappers=wrap", "takes the form my_module:name"),
        ("--level_name=CartPole-v1 --env_wrappers=os:wrap", "Cannot load os:wrap"),
        ("--level_name=CartPole-v1 --init_from=absent", "has no checkpoint"),
        ("--level_name=Acrobot-v1 --init_from=run", "was trained on"),
        ("--level_name=CartPole-v1 --init_from=run --core=lstm", "would not fit"),
        ("--level_name=CartPole-v1 --eval_levels=CartPole-v0", "needs --eval_every"),
        ("--level_name=CartPole-v1 --eval_every=9 --eval_levels=Acrobot-v1", "other --eval_levels"),
        ("--level_name=CartPole-v1 --video", "--mode=test"),
        ("--level_name=CartPole-v1 --deterministic --job_name=actor --task=0", "not available"),
        ("--logdir=run --mode=test --checkpoint=newest", "latest, best or a frame count"),
        ("--logdir=run --checkpoint=best", "--init_from"),
        ("--mode=export", "no checkpoint"),
        ("--level_name=doom_basic,CartPole-v1", "share one family"),
        ("--level_name=Acrobot-v1,CartPole-v1", "Acrobot-v1 has observations float32[6]"),
        ("--level_name=CartPole-v1 --torso=nature", "--torso=mlp"),
        ("--level_name=CartPole-v1 --unroll_length=1e12", "--unroll_length"),
        ("--level_name=rooms_watermaze", "doom_basic"),
        ("--learning_rat=1", "Did you mean --learning_rate?"),
        ("--lr=1", "Did you mean --learning_rate?"),
        ("--env CartPole-v1", "Did you mean --level_name?"),
        ("--total-timesteps 5", "Did you mean --total_environment_frames?"),
        ("--total_timestep=5", "Did you mean --total_environment_frames?"),
        ("--n_steps=5", "Did you mean --unroll_length?"),
        ("-n 5", "Did you mean --total_environment_frames?"),
        ("--eval", "Did you mean --mode=test?"),
        ("--dryrun", "Did you mean --dry_run?"),
        ("--config=habit.yaml", "Unknown setting ent_coef. Did you mean entropy_cost?"),
        ("--level_name=CartPole-v1 --render", "--mode=test"),
        ("--logdir=run --mode=test --render", "There is no display. Use --video"),
        ("--logdir=run --mode=test --video=avi", "mp4, gif"),
        ("--logdir=run --onnx", "--mode=export"),
        ("--logdir=run --seed=2 --dry_run", "new --logdir"),
        ("CartPole-v1", "--name=value"),
        ("--batch_size", "expected one argument"),
        ("--batch_size=0", "batch_size must be at least 1"),
        ("--discounting=nan", "finite number"),
        ("--config=typo.yaml", "typo.yaml: Unknown setting batchsize. Did you mean batch_size?"),
        ("--config=absent.yaml", "Cannot read absent.yaml"),
        ("--level_name=CartPole-v1 --task=1", "one learner"),
        ("--level_name=CartPole-v1 --ray_address=ray://host", "HOST:PORT, auto or local"),
        ("--level_name=CartPole-v1 --num_devices=3", "does not split"),
        ("--level_name=CartPole-v1 --logdir=typo.yaml/run", "is not a folder"),
        ("--level_name=CartPole-v1 --logdir=/proc/run", "another --logdir"),
        ("--level_name=CartPole-v1 --logdir=foreign", "not written by a run"),
        ("--logdir=future", "Upgrade impala"),
        ("--mode=test", "no checkpoint"),
        ("--logdir=run --level_name=Acrobot-v1", "level_name=CartPole-v1, not Acrobot-v1"),
        ("--logdir=run --core=lstm", "new --logdir"),
        ("--logdir=run --seed=2", "new --logdir"),
        ("--logdir=run --mode=test --level_name=Acrobot-v1", "was trained on"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(
    trained, tmp_path, monkeypatch, capfd, flags, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(EnvironmentPool, "__enter__", lambda _: pytest.fail("workers started"))
    monkeypatch.delitem(sys.modules, "deepmind_lab", raising=False)
    shutil.copytree(trained, "run")
    (tmp_path / "typo.yaml").write_text("batchsize: 3")
    (tmp_path / "habit.yaml").write_text("ent_coef: 0.1")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    for folder, text in (("foreign", "mine: 1"), ("future", "format_version: 99")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "config.yaml").write_text(text)
    before = snapshot(tmp_path)

    assert main(["--logdir=new", *flags.split()]) == 2

    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert snapshot(tmp_path) == before


def test_the_table_of_a_test_has_standard_errors(trained, capsys):
    assert main([f"--logdir={trained}", "--mode=test"]) == 0
    assert re.search(
        r"standard error\nCartPole-v1 +10 +\d+\.\d\d +\d+\.\d\d\n", capsys.readouterr().out
    )


def test_help_fits_a_screen_opens_with_commands_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "impala.train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = result.stdout.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    modes = [parse_flags(shlex.split(line)[1:]).mode for line in lines[1:4]]
    assert modes == ["train", "test", "export"]
    others = {"config", "dry_run", "list_levels", "helpfull", "version"}
    assert set(re.findall(r"--(\w+)", result.stdout)) - FIELDS.keys() == others
    assert not re.search(r"tensorflow|numpy|gymnasium", result.stderr)


def printed_by(capsys, *flags):
    try:
        assert main(flags) == 0
    except SystemExit as ended:
        assert ended.code == 0
    return capsys.readouterr().out


def test_the_full_help_has_every_flag_and_no_default_that_a_preset_replaces(capsys):
    text = printed_by(capsys, "--helpfull")
    assert "\nOptimiser:\n" in text
    defaults = dict(re.findall(r"^  --(\w+) (?:(?!^  --).)*Default:\s+(.*?)\.$", text, re.M | re.S))
    assert defaults.keys() == FIELDS.keys() and defaults["seed"] == "1"
    used = yaml.safe_load(printed_by(capsys, "--level_name=MountainCar-v0", "--dry_run"))
    del used["level_name"], used["logdir"], used["step_cost"]  # Its auto is measured.
    for name, value in parse_flags([]).replace(**used).given().items():
        assert value == FIELDS[name].metadata["default"] or defaults[name].startswith("by"), name


def test_version(capsys):
    assert printed_by(capsys, "--version") == f"impala {importlib.metadata.version('impala')}\n"


def test_every_synonym_stands_for_a_setting_and_is_none():
    assert SYNONYMS.keys() <= FIELDS.keys()
    assert FIELDS.keys().isdisjoint(" ".join(SYNONYMS.values()).split())


def sources_in(text):
    """Returns the heading that each setting of a dry run stands under."""
    sections = (section.partition("\n") for section in text.split("# ")[1:])
    return {name: title for title, _, body in sections for name in yaml.safe_load(body)}


def test_a_dry_run_prints_a_runs_settings_and_their_sources(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("seed: 3\nentropy_cost: 0.5")
    flags = ["--level_name=MountainCar-v0", "--config=mine.yaml", "--seed=4", "--step_cost=high"]
    text = printed_by(capsys, *flags, "--dry_run")
    assert os.listdir() == ["mine.yaml"]
    sources = sources_in(text)
    assert (sources["seed"], sources["entropy_cost"]) == ("From the command line", "From mine.yaml")
    assert sources["num_action_repeats"] == "From the preset impala/configs/gym.yaml"
    assert sources["replayed_unrolls"] == "From the preset impala/configs/appo/high_cost.yaml"
    assert sources["checkpoint_seconds"] == "Defaults" and "noop_max" not in sources
    assert {name for name in sources if "Worked out" in sources[name]} == {"logdir", "torso"}
    (tmp_path / "all.yaml").write_text(text)
    used = launch.prepare(parse_flags([*flags, "--logdir=runs/MountainCar-v0"])).config
    assert parse_flags(["--config=all.yaml"]) == used


@pytest.mark.parametrize("mode", ["train", "test", "export", "check"])
def test_a_dry_run_of_a_stored_run_names_its_file(trained, capsys, mode):
    before = snapshot(trained)
    text = printed_by(capsys, f"--logdir={trained}", f"--mode={mode}", "--dry_run")
    sources = sources_in(text)
    assert sources["level_name"] == sources["torso"] == f"From {trained / 'config.yaml'}"
    assert sources["mode"] == "From the command line" and yaml.safe_load(text)["mode"] == mode
    assert snapshot(trained) == before


def test_the_levels_are_listed(capsys):
    listed = printed_by(capsys, "--list_levels").split()
    assert {"CartPole-v1", "ALE/Pong-v5", "doom_basic", "pommerman_ffa", "atari57"} <= set(listed)


@pytest.mark.long
def test_levels_of_other_packages_are_found_by_a_part_of_their_name():
    with start_command("--list_levels=TicTacToe") as run:
        listed, errors = run.communicate()
    assert {"ALE/TicTacToe3D-v5", "pettingzoo:classic/tictactoe-v3"} <= set(listed.split())
    assert "CartPole" not in listed and not errors


def test_with_no_level_and_no_lab_it_shows_how_to_start(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "deepmind_lab", raising=False)
    assert main([]) == 2
    assert "\n  impala-train --level_name=CartPole-v1 " in capsys.readouterr().err
    assert not os.listdir()


@pytest.mark.long
def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    flags = ["--level_name=CartPole-v1", f"--logdir={tmp_path}", "--max_seconds=2"]
    with start_command(*flags, stdout=terminal) as run:
        assert run.wait() == 0
    os.close(terminal)
    with open(screen, "rb", buffering=0) as reader:
        text = reader.read(4096).decode(errors="replace")
    assert re.search(r"\r +\d+% \|.*\| return \d+\.\d, [\d,]+ steps/s, 00:0\d left", text)
