"""Runs the manual's snippets and commands, and checks that it agrees with the code."""

import argparse
import csv
import datetime
import glob
import importlib
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import impala
from impala import plot, sweep, train
from impala.config.flags import parse_command, parse_flags
from tests.pipeline import free_port

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL = {
    "train": [
        "--total_environment_frames=1",
        "--num_actors=4",
        "--batch_size=4",
        "--num_workers=1",
    ],
    "test": ["--test_num_episodes=1"],
    "export": [],
    "check": ["--test_num_episodes=1"],
}
SMALLER = {
    "dmlab.md": ["--level_name=rooms_watermaze", "--dataset_path=", "--unroll_length=2"],
    # Nobody connects.
    "remote.md": ["--max_seconds=0.1", f"--serve=localhost:{free_port()}", "--num_workers=none"],
}
NEEDS_RAY = "cluster.md"  # tests/distributed/test_fleet.py runs its launches.
HAS_ITS_OWN_TEST = "study.md"
LOADS_A_RUN = '("runs/'  # A snippet with this needs the commands of its page to run first.


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page, start):
    """Returns the arguments of each command that begins with the pattern `start`."""
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    for name, value in re.findall(r'^(\w+)="(.*)"$', script, re.MULTILINE):
        script = script.replace(f"${name}", value)
    lines = re.findall(rf"^(?:exec )?(?:{start})(.*?)&?$", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def trainings(page):
    return commands(page, r"impala-train|python -m impala\.train")


def write_named_files(page):
    for code in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)


def with_matches(flags):
    return [match for flag in flags for match in glob.glob(flag) or [flag]]


def write_candles(path):
    days = (datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in range(1100))
    rows = (f"{day},2,3,1,2,9" for day in days)
    path.write_text("\n".join(["time,open,high,low,close,volume", *rows]))


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=page.name)
        for page in PAGES
        for code in blocks(page, "python")
        if LOADS_A_RUN not in code and page.name != HAS_ITS_OWN_TEST
    ],
)
def test_a_snippet_runs(code, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("gymnasium.register", lambda *_, **__: None)  # Its page's command does.
    exec(code, {"__name__": "snippet"})


@pytest.mark.long
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, id=p.name)
        for p in PAGES
        if trainings(p) and p.name not in (NEEDS_RAY, HAS_ITS_OWN_TEST)
    ],
)
def test_a_pages_commands_run_in_order(page, tmp_path, monkeypatch, lab):
    monkeypatch.chdir(tmp_path)
    write_candles(tmp_path / "prices.csv")
    write_named_files(page)
    for flags in trainings(page):
        mode = parse_command(flags).config.mode
        smaller = SMALLER.get(page.name, []) if mode == "train" else []
        assert train.main([*flags, *SMALL[mode], *smaller]) == 0, flags
    for flags in commands(page, "impala-plot"):
        assert plot.main(with_matches(flags)) == 0
    for code in blocks(page, "python"):
        if LOADS_A_RUN in code:
            exec(code, {"__name__": "snippet"})


@pytest.mark.long
def test_the_study_goes_from_a_check_to_a_file_that_plays_alone(tmp_path, monkeypatch):
    page = ROOT / "docs" / HAS_ITS_OWN_TEST
    monkeypatch.chdir(tmp_path)
    for name, value in {"WANDB_MODE": "offline", "HOME": tmp_path, "PYTHONPATH": ROOT}.items():
        monkeypatch.setenv(name, str(value))
    write_named_files(page)
    (check, export), (search, seeds) = trainings(page), commands(page, "impala-sweep")
    assert train.main([*check, *SMALL["check"]]) == 0
    small = ["--total_environment_frames=4000", "--test_num_episodes=2", "--num_workers=1"]
    assert sweep.main([*search, *small, "--trials=2", "--prune=false", "--confirm_seeds=0"]) == 0
    assert sweep.main(seeds) == 0
    assert len(glob.glob("sweeps/final/*/*/wandb/offline-run-*")) == 5
    assert plot.main(with_matches(*commands(page, "impala-plot"))) == 0
    (row,) = csv.DictReader(Path("heater.csv").read_text().splitlines())
    assert row["runs"] == "5" and float(row["low"]) < float(row["iqm"]) < float(row["high"])
    assert train.main(export) == 0

    alone = "import sys; sys.modules['tensorflow'] = sys.modules['impala'] = None; import play"
    played = subprocess.run([sys.executable, "-c", alone], check=True, stdout=subprocess.PIPE)
    policy = impala.load("sweeps/final/trial-000/seed-11")
    env = runpy.run_path("heater.py")["Heater"]()
    observation, total = env.reset(seed=0)[0], 0.0
    for _ in range(50):
        observation, reward, *_ = env.step(policy.act(observation, greedy=True))
        total += reward
    assert float(played.stdout) == pytest.approx(total, rel=1e-4)


def test_the_clusters_commands_parse():
    configs = [parse_flags(flags) for flags in trainings(ROOT / "docs" / NEEDS_RAY)]
    assert [config.task for config in configs] == [-1, 0, 0, 1, -1]


class ParsedError(Exception):
    """Stops a script as soon as it has accepted its arguments."""


def expand_braces(word):
    """Expands `a-{b,c}` as the shell does."""
    if found := re.fullmatch(r"(.*)\{(.*,.*)\}(.*)", word):
        return [found[1] + choice + found[3] for choice in found[2].split(",")]
    return [word]


@pytest.fixture
def parse_with_script(monkeypatch):
    """Gives arguments to a benchmark's own parser, and runs nothing of the benchmark."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    parse_args = argparse.ArgumentParser.parse_args

    def parse(script, arguments):
        def parse_and_stop(parser):
            parser.allow_abbrev = False
            parse_args(parser, [word for each in arguments for word in expand_braces(each)])
            raise ParsedError

        names = runpy.run_path(ROOT / script)
        assert "argparse" in names, f"{script} takes no arguments."
        with monkeypatch.context() as patch, pytest.raises(ParsedError):
            patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
            names.get("parse_arguments", names["main"])()

    return parse


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_scripts_accept_the_arguments_that_a_page_gives_them(page, parse_with_script):
    for script, *arguments in commands(page, "python (?=benchmarks/)"):
        assert (ROOT / script).is_file(), script
        if script.endswith("soak.py"):  # It passes them on to the trainer.
            parse_flags(arguments)
        elif arguments:
            parse_with_script(script, arguments)


@pytest.mark.parametrize("arguments", ["--task doom", "--tasks doom-{ppo,a3c}", "--seeds one"])
def test_a_wrong_flag_or_value_for_a_script_is_noticed(arguments, parse_with_script):
    with pytest.raises(SystemExit):
        parse_with_script("benchmarks/learning.py", arguments.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_flag_reference_is_current():
    written = runpy.run_path(ROOT / "docs" / "write_flags.py")["reference"]()
    assert written == (ROOT / "docs" / "flags.md").read_text(), "Run make docs."


def test_the_public_names_exist_and_every_exported_one_is_listed():
    table = (ROOT / "docs" / "architecture.md").read_text().partition("## Public names")[2]
    rows = re.findall(r"^\| `(impala[\w.]*)` \| ([^|]*)\|", table, re.MULTILINE)
    assert len(rows) > 10
    for module, names in rows:
        module, listed = importlib.import_module(module), re.findall(r"`(\w+)`", names)
        assert [name for name in listed if not hasattr(module, name)] == []
        assert set(getattr(module, "__all__", [])) <= set(listed), module
