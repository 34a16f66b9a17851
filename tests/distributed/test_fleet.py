"""Runs on a real Ray, on this machine."""

import contextlib
import importlib
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.pipeline import latest, read_lines, start_command
from tests.processes import is_gone, wait_until

pytestmark = pytest.mark.ray

OWN_MODULE = """
import gymnasium
from tests.toy_levels import Match
gymnasium.register("Own-v0", Match)
"""
QUICK = "--summary_seconds=0.2", "--batch_size=4", "--unroll_length=8", "--num_workers=1"


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as exits:

        def start(name, *flags):
            output = exits.enter_context((tmp_path / name).open("a"))
            flags = f"--logdir={tmp_path / 'run'}", *QUICK, *flags
            process = start_command(*flags, cwd=tmp_path, stdout=output, stderr=subprocess.STDOUT)
            exits.enter_context(process)
            exits.callback(process.terminate)
            return process

        yield start


def await_summary(learner, folder, groups, learned=False):
    log = folder / "run" / "metrics.jsonl"
    known = len(read_lines(log))

    def is_there():
        assert learner.poll() is None, (folder / "learner").read_text()
        return any(
            line["fleet/groups"] == groups and (not learned or line.get("mean_return", 0) > 0.95)
            for line in read_lines(log)[known:]
        )

    wait_until(is_there, 240, every=0.5)


def await_text(path, text, count=1):
    wait_until(lambda: path.read_text().count(text) >= count, 240, every=0.2)


def test_the_original_launch_in_any_order_outlasts_its_learner(tmp_path, start):
    flags = "--level_name=tests.toy_levels:Match-v0", "--num_actors=6", "--actors_per_task=3"
    early = start("early", *flags, "--job_name=actor", "--task=0")
    await_text(tmp_path / "early", "Waiting for the learner")
    learner = start("learner", *flags, "--job_name=learner", "--task=0", "--checkpoint_seconds=1")
    await_text(tmp_path / "learner", "No actors are connected")
    stranger = start("stranger", *flags, "--job_name=actor", "--task=1", "--unroll_length=9")
    assert stranger.wait(240) == 2
    for name in "stranger", "learner":
        await_text(tmp_path / name, "has unroll_length=9, and the learner 8")
    await_summary(learner, tmp_path, 1, learned=True)
    wait_until(lambda: latest(tmp_path / "run"))
    family = psutil.Process(learner.pid).children(recursive=True)
    listening = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
    assert listening and all(ip.endswith("127.0.0.1") for ip in listening)
    learner.kill()
    learner.wait()
    frames = latest(tmp_path / "run").progress.frames
    learner = start("learner", "--task=0", f"--total_environment_frames={frames + 500}")
    assert learner.wait(240) == 0 == early.wait(60), (tmp_path / "early").read_text()
    assert latest(tmp_path / "run").progress.resumes == 1
    wait_until(lambda: all(map(is_gone, family)), every=0.5)  # Two of Ray's take a minute.


@pytest.mark.extended
def test_nodes_come_and_go_with_the_users_module_and_a_lost_head_loses_nothing(
    tmp_path, start, monkeypatch
):
    root = Path(__file__).parents[2]
    monkeypatch.syspath_prepend(root / "benchmarks")
    monkeypatch.setenv("PYTHONPATH", str(root), prepend=":")
    clusters = importlib.import_module("peer_trainers.local_cluster")
    (tmp_path / "own_module.py").write_text(OWN_MODULE)  # Only the learner starts in this folder.
    with clusters.local_cluster(head_cpus=0) as cluster:
        node = clusters.add_node(cluster)
        flags = "--level_name=own_module:Own-v0", "--num_actors=8", "--core=lstm", "--core_size=8"
        learner = start("learner", *flags, f"--ray_address={cluster.address}")
        await_summary(learner, tmp_path, 1)
        (tmp_path / "own_module.py").unlink()
        cluster.remove_node(node, allow_graceful=False)
        await_text(tmp_path / "learner", "No actors are connected", count=2)
        clusters.add_node(cluster)
        await_summary(learner, tmp_path, 1, learned=True)
        frames = read_lines(tmp_path / "run" / "metrics.jsonl")[-1]["frames"]
        cluster.head_node.kill_gcs_server()
        assert learner.wait(120) == 1 and "cluster is lost" in (tmp_path / "learner").read_text()
    last = read_lines(tmp_path / "run" / "metrics.jsonl")[-1]
    assert last["fleet/dropped_unrolls"] == 0 and 0 < last["policy_lag"] < 50
    assert latest(tmp_path / "run").progress.frames >= frames
