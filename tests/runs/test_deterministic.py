import os
import subprocess
import sys

import numpy as np
import pytest

from impala import Config
from impala.train import train
from tests.pipeline import SMALL, latest, read_lines, start_command
from tests.toy_levels import level

pytestmark = pytest.mark.long


def outcome(logdir):
    episodes = [(line["frames"], line["return"]) for line in read_lines(logdir / "episodes.jsonl")]
    assert episodes
    return latest(logdir).policies["default"], episodes


@pytest.mark.parametrize(
    "flags",
    [
        f"--level_name={level('Echo')} --core=lstm --num_actors=7 --batch_size=3 "
        "--total_environment_frames=1500",
        pytest.param(
            "--level_name=doom_basic --num_actors=4 --batch_size=2 --total_environment_frames=3000",
            marks=pytest.mark.extended,
        ),
    ],
    ids=["uneven timing", "convolutions"],
)
def test_neither_load_nor_cores_change_the_result(tmp_path, flags):
    def start(name, cores):
        options = {"preexec_fn": lambda: os.sched_setaffinity(0, cores)}
        return start_command(
            *flags.split(), "--deterministic", f"--logdir={tmp_path / name}", **options
        )

    cores = os.sched_getaffinity(0)
    # Side by side, so that each is the other's load.
    with start("one", [min(cores)]) as one, start("all", cores) as every:
        assert (one.communicate()[1], every.communicate()[1]) == ("", "")
    np.testing.assert_equal(outcome(tmp_path / "one"), outcome(tmp_path / "all"))


def test_only_the_seed_matters_and_evaluation_feeds_no_gradient(tmp_path):
    def run(name, **changes):
        settings = {**SMALL, "batch_size": 4, "total_environment_frames": 320, **changes}
        train(
            Config(level_name=level("Echo"), logdir=tmp_path / name, deterministic=True, **settings)
        )
        return outcome(tmp_path / name)

    plain = run("plain")
    np.testing.assert_equal(run("evaluated", eval_every=150, test_num_episodes=2), plain)
    assert run("reseeded", seed=2)[1] != plain[1]
    # An unroll's first decision was made at the end of the one before, one version earlier.
    lags = [line["policy_lag"] for line in read_lines(tmp_path / "plain" / "metrics.jsonl")]
    assert lags[0] == 0 and all(1 <= lag < 1.2 for lag in lags[2:])


def test_a_run_trains_and_exports_under_the_op_determinism_that_a_gpu_needs(tmp_path):
    # In a process of its own, since TensorFlow has no public way to turn it off again.
    program = (
        "import sys, tensorflow as tf; from impala.train import main; "
        "tf.config.experimental.enable_op_determinism(); "
        "sys.exit(main(sys.argv[1:]) or main([sys.argv[1], '--mode=export']))"
    )
    flags = [f"--logdir={tmp_path}", "--level_name=CartPole-v1", "--total_environment_frames=16"]
    flags += ["--deterministic", *(f"--{name}={value}" for name, value in SMALL.items())]
    subprocess.run([sys.executable, "-c", program, *flags], check=True)
    assert latest(tmp_path).progress.frames >= 16 and (tmp_path / "export").is_dir()
