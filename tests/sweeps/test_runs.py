"""Sweeps that really train."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from impala import Config, load, sweep
from impala.config.files import read_settings
from impala.storage.sweeps import SweepState
from impala.sweeps.jobs import Job, JobProcess
from tests.pipeline import latest, read_lines
from tests.processes import wait_until, wait_until_gone
from tests.toy_levels import level

SMALL = "--num_actors=8", "--batch_size=4", "--unroll_length=8", "--num_workers=1"
MATCH = f"--level_name={level('Match')}", "--algorithm=impala", *SMALL


def start(folder, *flags):
    command = [sys.executable, "-m", "impala.sweep", f"--logdir={folder / 'sweep'}", *flags]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(command, env=environment, cwd=folder)


@pytest.mark.long
def test_a_killed_sweep_leaves_no_process_and_resumes_its_runs(tmp_path):
    folder, frames = tmp_path / "sweep", "--total_environment_frames=16000"
    runs = [folder / f"trial-00{index}" / "seed-1" for index in range(2)]
    grid = "--grid={learning_rate: [1e-2, 0]}", "--confirm_seeds=0", "--cores_per_run=1"
    with start(tmp_path, *MATCH, frames, *grid) as process:
        wait_until(lambda: process.poll() or read_lines(runs[0] / "metrics.jsonl"), 240)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert family and read_settings(runs[0] / "config.yaml")["machine"]["cores"] == 1
    assert sweep.main([f"--logdir={folder}"]) == 0
    wait_until_gone(family)
    learned, untrained = SweepState.load(folder).trials
    assert learned.score() > 0.9 and untrained.score() < 0.85
    assert 0 < read_lines(runs[0] / "starts.jsonl")[1]["frames"] <= latest(runs[0]).progress.frames
    assert read_settings(folder / "best.yaml")["learning_rate"] == 1e-2


@pytest.mark.long
def test_a_copy_goes_on_with_its_parents_weights_optimiser_and_schedule(tmp_path, monkeypatch):
    monkeypatch.setattr("impala.runs.machine.available_cores", lambda: 1)  # One process is cheaper.
    flags = "--search={learning_rate: [0, 1e-2]}", "--grid={learning_rate: [0, 1e-2]}"
    flags += "--population=2", "--generations=2", "--total_environment_frames=6400"
    assert sweep.main([f"--logdir={tmp_path}", *MATCH, *flags]) == 0
    state = SweepState.load(tmp_path)
    first, second = state.generations
    assert first[0].score < 0.85 and second[0].parent == 1 and second[0].score > 0.9
    copy, parent = (tmp_path / "generation-002" / f"member-{member}" for member in range(2))
    assert read_lines(copy / "starts.jsonl")[1]["frames"] == first[1].frames == 3200
    # Had its optimiser started afresh, it would have counted half of its parent's steps.
    counts = [latest(run).policies["default"].learner["adam/count"] for run in (copy, parent)]
    assert counts[0] == counts[1] > 0
    winner = tmp_path / "winner"
    schedule = json.loads((winner / "schedule.json").read_text())["stages"]
    assert [stage["frames"] for stage in schedule] == [3200, 6400]
    assert load(winner).frames == 6400 and state.winner_score > 0.9
    assert read_lines(winner / "starts.jsonl")[0]["settings"]["total_environment_frames"] == 6400


@pytest.mark.extended
def test_a_job_that_fails_or_dies_costs_nothing_but_itself(tmp_path):
    def job(name, **settings):
        (tmp_path / name).mkdir()
        return Job(Config(logdir=tmp_path / name, **settings), cores=1)

    process, before = JobProcess(), set(psutil.Process().children())
    try:
        assert "Did you mean" in process.run(job("mistyped", level_name="CartPol-v1")).error
        # An algorithm's module is imported by the trainer itself.
        (tmp_path / "fatal.py").write_text("import os\nos._exit(9)")
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(tmp_path)
            died = process.run(job("dead", level_name="CartPole-v1", algorithm="fatal:Algorithm"))
        assert "ended with status 9" in died.error
        assert "status 9" in (tmp_path / "dead" / "output.log").read_text()
    finally:
        process.close()
    assert set(psutil.Process().children()) <= before


@pytest.mark.extended
def test_max_seconds_count_over_all_of_a_runs_starts(tmp_path):
    config = Config(logdir=tmp_path, level_name="CartPole-v1", max_seconds=3, num_workers=1)
    process = JobProcess()
    try:
        first, again = process.run(Job(config, 1)), process.run(Job(config, 1))
    finally:
        process.close()
    assert first.finished and first.frames > 0 and again.frames == first.frames


@pytest.mark.ray
@pytest.mark.extended
def test_runs_spread_over_a_cluster_with_the_users_module(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    monkeypatch.syspath_prepend(root / "benchmarks")
    monkeypatch.setenv("PYTHONPATH", str(root), prepend=":")
    from peer_trainers.local_cluster import add_node, local_cluster

    # Only the sweep starts in this folder. Each copy notes the node that it is on.
    (tmp_path / "own_module.py").write_text(
        "import os, pathlib, gymnasium\n"
        "from tests.toy_levels import Match\n"
        "gymnasium.register('Own-v0', Match)\n"
        f"pathlib.Path({str(tmp_path)!r}, 'raylet-' + os.getenv('RAY_RAYLET_PID', '')).touch()\n"
    )
    with local_cluster(head_cpus=1) as cluster:
        add_node(cluster)
        flags = "--level_name=own_module:Own-v0", "--total_environment_frames=320", "--seeds=2"
        assert start(tmp_path, *SMALL, *flags, f"--ray_address={cluster.address}").wait(240) == 0
    (trial,) = SweepState.load(tmp_path / "sweep").trials
    assert [run.frames for run in trial.runs] == [320, 320]
    assert len(list(tmp_path.glob("raylet-?*"))) == 2
