"""What a sweep accepts and refuses, before any run starts."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest

from impala import UserError, sweep
from impala.storage.folder import RunFolder
from impala.storage.sweeps import SWEEP_FORMAT_VERSION, SweepState, SweepTrial
from impala.sweeps.runners import _share
from impala.sweeps.settings import Interval, Sweep
from tests.test_docs import ROOT, blocks, commands

DATA = Path(__file__).parents[1] / "data"
RATES = "--search={learning_rate: {low: 1e-5, high: 1e-2}}"


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--trails=3"], "Did you mean --trials?"),
        (["--learning_rat=3"], "Did you mean --learning_rate?"),
        (["--seeds=0"], "seeds must be at least 1"),
        (["--grid={learning_rat: [1]}"], "Did you mean learning_rate?"),
        (["--grid={learning_rate: 1e-3}"], "must be a list"),
        (["--grid={learning_rate: [1e-3, -1]}"], "at least 0"),
        (["--grid={learning_rate: [1e-3, 0.001]}"], "twice"),
        (["--grid={seed: [1, 2]}"], "--seeds=N"),
        (["--grid={eval_levels: ['', Acrobot-v1]}"], "needs --eval_every"),
        (["--search={learning_rate: {low: 1}}"], "must be like"),
        (["--search={learning_rate: {low: 1, high: 0.1}}"], "Low must be less"),
        (["--search={learning_rate: {low: 0, high: 1, log: true}}"], "above 0"),
        (["--search={core: {low: lstm, high: none}}"], "Give core a list"),
        (["--search={greedy: [true, false]}"], "what a score means"),
        ([RATES, "--grid={core: [none]}"], "add core to --search"),
        ([RATES, "--grid={learning_rate: [1]}"], "outside the search"),
        ([RATES, "--grid={learning_rate: [1e-3, 1e-4]}", "--trials=1"], "Raise --trials"),
        (["--trials=5"], "--trials needs --search"),
        (["--population=4"], "--population needs --search"),
        ([RATES, "--generations=3"], "needs --population"),
        ([RATES, "--population=4", "--seeds=2"], "no effect on a population"),
        ([RATES, "--population=4", "--max_seconds=9"], "Leave out --max_seconds"),
        (["--search={core: [none, lstm]}", "--population=4"], "cannot vary core"),
        (["--mode=test"], "Leave it out of a sweep"),
        (["--env_kwargs={rewards: {1: 2}}"], "in quotes"),
        (["--ray_address=nowhere"], "HOST:PORT"),
    ],
)
def test_bad_input_is_named_and_leaves_no_sweep(simulated, capsys, flags, message):
    assert simulated(*flags) == 2
    assert message in capsys.readouterr().err
    assert not simulated.jobs and not list(simulated.folder.glob("*"))


def test_an_unknown_level_is_refused_before_any_run(tmp_path, capsys):
    assert sweep.main([f"--logdir={tmp_path}", "--grid={level_name: [CartPol-v1]}"]) == 2
    assert "CartPole-v1" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "module, flags, extra", [("optuna", [], "optuna"), ("pyarrow", ["--population=2"], "tune")]
)
def test_a_missing_extra_gives_one_message(simulated, monkeypatch, capsys, module, flags, extra):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        "importlib.util.find_spec", lambda n, *p: None if n == module else find(n, *p)
    )
    assert simulated(RATES, *flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"pip install '.[{extra}]'" in line
    assert simulated("--seeds=2") == 0


def test_a_file_says_what_flags_do_and_a_flag_beats_it(tmp_path):
    (file := tmp_path / "sweep.yaml").write_text(
        "trials: 7\nseeds: 2\nDiscounting: 0.9\nsearch:\n  learning-rate: {low: 1e-5, high: 1e-2}\n"
    )
    read = Sweep.of(tmp_path, sweep.parse_settings([f"--config={file}", "--seeds", "3"]))
    flags = [RATES, "--trials=7", "--seeds=3", "--discounting=0.9"]
    assert read == Sweep.of(tmp_path, sweep.parse_settings(flags))
    assert read.search == {"learning_rate": Interval(1e-5, 1e-2, False)}
    assert read == Sweep.of(tmp_path, json.loads(json.dumps(read.stored())))


def test_a_runs_own_config_serves_as_the_base(simulated):
    assert simulated(f"--config={DATA / 'format_4/run/config.yaml'}", "--seeds=2") == 0
    assert [(job.core_size, Path(job.logdir).name) for job in simulated.jobs] == [
        (4, "seed-1"),
        (4, "seed-2"),
    ]


def test_a_folder_of_something_else_or_in_use_is_left_alone(simulated, capsys):
    with RunFolder(simulated.folder).claim():
        assert simulated() == 2 and "is using" in capsys.readouterr().err
    (simulated.folder / "results.csv").write_text("mine")
    assert simulated() == 2 and "holds no sweep" in capsys.readouterr().err
    for text, message in ("{", "Cannot read"), ('{"format_version": 99}', "Upgrade impala"):
        (simulated.folder / "sweep.json").write_text(text)
        assert simulated() == 2 and message in capsys.readouterr().err
    assert (simulated.folder / "results.csv").read_text() == "mine"


@pytest.mark.parametrize("version", range(1, SWEEP_FORMAT_VERSION + 1))
def test_a_released_sweep_reports_as_it_did_and_goes_on(simulated, version):
    sample = DATA / f"sweep_{version}"
    shutil.copytree(sample, simulated.folder, ignore=shutil.ignore_patterns("*.csv"))
    assert sweep.main([f"--logdir={simulated.folder}"]) == 0 and not simulated.jobs
    assert (simulated.folder / "results.csv").read_text() == (sample / "results.csv").read_text()
    assert sweep.main([f"--logdir={simulated.folder}", "--confirm_seeds=2"]) == 0
    assert [(job.learning_rate, job.seed) for job in simulated.jobs] == [(1e-2, 1002)]


@pytest.mark.parametrize(
    "nodes, gib, wanted, given, shares",
    [
        ([2], 16, 5, None, (1, 2)),
        ([32], 256, 5, None, (6, 5)),
        ([32], 8, 20, None, (8, 4)),
        ([0, 8, 8], 64, 3, None, (4, 4)),
        ([0, 8, 4], 64, 1, None, (8, 1)),
        ([8], 64, 20, 3, (3, 2)),
    ],
)
def test_cores_are_shared_among_runs(tmp_path, nodes, gib, wanted, given, shares):
    assert (
        _share(Sweep.of(tmp_path, {"cores_per_run": given}), nodes, gib * 2**30, wanted) == shares
    )


def test_the_manuals_sweeps_are_accepted(simulated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "sweeps.md"
    Path("sweep.yaml").write_text(blocks(page, "yaml")[0])
    lines = commands(page, "impala-sweep")
    assert len(lines) > 3
    for flags in lines:
        assert sweep.main([*flags, "--ray_address="]) == 0, flags


@pytest.mark.parametrize(
    "change",
    [{"name": "../outside"}, {"settings": {"ray_address": "auto"}}, {"runs": [{"seed": "/"}]}],
)
def test_a_stored_sweep_cannot_name_folders_or_other_settings(tmp_path, change):
    state = SweepState(
        tmp_path, {"grid": {"epochs": [1]}}, [SweepTrial("trial-000", {"epochs": 1}, [])]
    )
    state.save()
    assert SweepState.load(tmp_path) == state
    stored = json.loads((tmp_path / "sweep.json").read_text())
    stored["trials"][0] |= change
    (tmp_path / "sweep.json").write_text(json.dumps(stored))
    with pytest.raises(UserError, match="Cannot read"):
        SweepState.load(tmp_path)
