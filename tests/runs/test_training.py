"""A run's folder, from its first start through resumes and tests."""

import json
import os
import shutil
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
import yaml

from impala import Callback, Config, RunError, UserError, launch
from impala.environments.dmlab.levels import DMLAB30, held_out_level
from impala.environments.dmlab.scores import suite_scores
from impala.runs import training
from impala.storage import checkpoints
from impala.train import train
from tests.pipeline import SMALL, events_in, latest, read_lines
from tests.toy_levels import Witness, level


def test_the_folder_holds_what_the_run_did(tmp_path):
    name = level("Witness")
    settings = {"num_action_repeats": 2, "info_keys": ["pid", "tensorflow"], "profile": True}
    train(
        Config(level_name=name, logdir=tmp_path, total_environment_frames=640, **settings, **SMALL)
    )

    stored = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert stored["format_version"] == 4
    assert (stored["torso"], stored["reward_clipping"]) == ("mlp", "none")

    episodes = read_lines(tmp_path / "episodes.jsonl")
    assert {(line["level"], line["return"], line["length"]) for line in episodes} == {(name, 4, 2)}
    assert not any(line["info"]["tensorflow"] for line in episodes)
    assert os.getpid() not in {line["info"]["pid"] for line in episodes}

    first, *_, last = read_lines(tmp_path / "metrics.jsonl")
    assert (first["frames"], last["frames"], last["steps"]) == (32, 640, 320)
    assert last["learning_rate"] == pytest.approx(stored["learning_rate"] * 32 / 640)
    assert last["total_loss"] == pytest.approx(
        last["policy_loss"] + last["baseline_loss"] + last["entropy_loss"], abs=1e-4
    )
    assert first["entropy"] == pytest.approx(np.log(2), abs=0.01)
    diagnostics = {"gradient_norm", "explained_variance", "behaviour_kl", "clipped_ratio_share"}
    assert diagnostics | {"policy_lag", "restarts", "bottleneck", "steps_per_second"} < set(last)

    events = events_in(tmp_path)
    assert len(events.Tensors(f"{name}/episode_return")) == len(episodes)
    assert tf.make_ndarray(events.Tensors(f"{name}/episode_frames")[0].tensor_proto) == 4
    assert {"total_loss", "learning_rate", "info/pid"} < set(events.PluginTagToContent("scalars"))
    assert events.SummaryMetadata("action").plugin_data.plugin_name == "histograms"
    assert list(tmp_path.glob("plugins/profile/*/*.xplane.pb"))

    (start,) = read_lines(tmp_path / "starts.jsonl")
    assert (start["command"], start["settings"]["level_name"]) == (sys.orig_argv, name)
    assert start["versions"]["tensorflow"] == tf.__version__ and start["hardware"]["cores"] >= 1
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_running_again_resumes(tmp_path, capsys):
    train(
        Config(level_name=level("Recall"), logdir=tmp_path, total_environment_frames=160, **SMALL)
    )
    before = latest(tmp_path)
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"frames": 9999}\n{"fra')  # As after a kill: written, and in no checkpoint.

    train(Config(logdir=tmp_path))
    assert "has finished its 160 frames" in capsys.readouterr().out

    train(Config(logdir=tmp_path, total_environment_frames=320, learning_rate=0, num_actors=3))
    assert "num_actors changes from 4 to 3" in capsys.readouterr().out
    after = latest(tmp_path)
    assert (after.progress.frames, after.progress.resumes) == (320, 1)
    old, new = before.policies["default"], after.policies["default"]
    np.testing.assert_equal(new.weights, old.weights)
    assert new.learner["updates"] == 20
    for name in ("metrics.jsonl", "episodes.jsonl"):
        for key in ("frames", "seconds"):
            values = [line[key] for line in read_lines(tmp_path / name)]
            assert values == sorted(values)


def test_logs_without_a_checkpoint_are_protected(tmp_path):
    train(Config(level_name=level("Recall"), logdir=tmp_path, total_environment_frames=32, **SMALL))
    shutil.rmtree(tmp_path / "checkpoints")
    summaries = (tmp_path / "metrics.jsonl").read_text()
    with pytest.raises(UserError, match="new --logdir"):
        train(Config(level_name="CartPole-v1", logdir=tmp_path))
    train(Config(logdir=tmp_path))
    assert (tmp_path / "metrics.abandoned").read_text() == summaries
    assert latest(tmp_path).progress.frames == 32


def test_a_checkpoint_saved_during_start_up_is_not_overrun(tmp_path):
    prepared = launch.prepare(Config(level_name=level("Recall"), logdir=tmp_path))
    checkpoints.save(
        tmp_path / "checkpoints", checkpoints.Checkpoint({}, {}, checkpoints.Progress())
    )
    with pytest.raises(UserError, match="Another trainer saved"):
        training.run_training(prepared)


def test_diverged_weights_are_not_saved(tmp_path):
    settings = {"level_name": level("Chain"), "total_environment_frames": 160, **SMALL}
    with pytest.raises(RunError, match="diverged"):
        train(Config(logdir=tmp_path, learning_rate=1e25, **settings))
    assert latest(tmp_path) is None
    train(Config(logdir=tmp_path, learning_rate=1e-3))
    assert latest(tmp_path).progress.frames == 160


def test_debug_runs_in_this_process(tmp_path):
    Witness.seen.clear()
    settings = {"level_name": level("Witness"), "total_environment_frames": 32, "core": "lstm"}
    train(Config(logdir=tmp_path, debug=True, **settings, **SMALL))
    assert len(Witness.seen) >= 32
    assert latest(tmp_path).progress.frames == 32


def test_debug_lets_an_environments_own_error_through(tmp_path):
    settings = {"level_name": level("Faulty"), "env_kwargs": {"fault": "raise"}}
    with pytest.raises(ZeroDivisionError):
        train(Config(logdir=tmp_path, debug=True, **settings))


@pytest.mark.parametrize(
    ("settings", "stage", "setting"),
    [
        ({"level_name": level("Sleepy"), "unroll_length": 4}, "environments", "--num_workers"),
        (
            {"level_name": "CartPole-v1", "mlp_sizes": [1024] * 3, "unroll_length": 8},
            "learner",
            "--mlp_sizes",
        ),
    ],
)
def test_a_run_names_its_bottleneck(tmp_path, monkeypatch, capsys, settings, stage, setting):
    # Other tests may be using the cores.
    monkeypatch.setattr("impala.reporting.speed.idle_seconds", lambda: 1000 * time.monotonic())
    settings = settings | {"algorithm": "impala", "num_workers": 2, "summary_seconds": 0.7}

    class Brief(Callback):
        """Counts summaries and not seconds, of which a busy machine's first update takes many."""

        summaries = 0

        def on_summary(self, run, summary):
            self.summaries += 1
            if self.summaries == 4:
                run.stop()

    train(Config(logdir=tmp_path, num_actors=64, batch_size=16, **settings), callbacks=[Brief()])
    last = read_lines(tmp_path / "metrics.jsonl")[-1]
    assert last["bottleneck"] == stage
    assert setting in last["advice"]
    assert capsys.readouterr().out.count("For more speed") == 1
    assert sum(v for k, v in last.items() if k.startswith("time_share/")) == pytest.approx(1)


@pytest.mark.long
def test_dmlab30_trains_and_tests_with_both_scores(tmp_path, lab, capsys):
    settings = {"torso": "shallow", "core_size": 16, "unroll_length": 10, "batch_size": 6}
    settings |= {"total_environment_frames": 8000, "num_actors": 6}
    train(Config(level_name="dmlab30", logdir=tmp_path, **settings))
    last = read_lines(tmp_path / "metrics.jsonl")[-1]
    suite, unscored = "dmlab30_without_images", "psychlab_continuous_recognition"
    # The curves show the latest round, which ends when every level has had an episode.
    rounds = [{}]
    for episode in read_lines(tmp_path / "episodes.jsonl"):
        rounds[-1].setdefault(episode["level"], []).append(episode["return"])
        rounds += [{}] if len(rounds[-1]) == len(DMLAB30) else []
    shown = last[f"{suite}/training_no_cap"], last[f"{suite}/training_cap_100"]
    assert shown == pytest.approx(suite_scores(rounds[-2], with_images=False))
    assert f"{unscored}/mean_return" in last and f"{unscored}/human_normalized" not in last
    assert events_in(tmp_path).Tensors(f"{suite}/training_cap_100")

    train(Config(mode="test", logdir=tmp_path, test_num_episodes=2))
    results = json.loads((tmp_path / "test.json").read_text())
    returns = {name: entry["returns"] for name, entry in results["levels"].items()}
    assert list(returns) == [held_out_level(name) for name in DMLAB30]
    assert {len(values) for values in returns.values()} == {2}
    assert tuple(results[suite].values()) == suite_scores(returns, with_images=False)
    assert "dmlab30" not in results and "human_normalized" not in results["levels"][unscored]
    assert "not comparable" in capsys.readouterr().out
