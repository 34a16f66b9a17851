"""The command line, as users meet it."""

import os
import pty
import re
import shutil
import subprocess
import sys
import termios

import pytest

from impala.config.schema import FIELDS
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


def test_help_lists_every_flag_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "impala.train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"--{name} " in result.stdout for name in FIELDS)
    assert "\nOptimiser:\n" in result.stdout
    assert not re.search(r"tensorflow|numpy|gymnasium", result.stderr)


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
