"""Folders that released versions wrote. `acted.json` holds what that version's agent did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import impala
from impala import Config
from impala.train import train
from tests.pipeline import events_in, latest, read_lines


@pytest.fixture(params=["format_1", "format_2"])
def released(request):
    return Path(__file__).parents[1] / "data" / request.param


@pytest.fixture
def logdir(released, tmp_path):
    return Path(shutil.copytree(released / "run", tmp_path / "run"))


def test_a_released_run_acts_as_it_did(released, logdir):
    acted = json.loads((released / "acted.json").read_text())
    policy = impala.load(logdir)
    agent, logits = policy._served._agent, []
    policy._act = policy._served.act  # Eager, so that the logits can be watched.
    distribution = agent.actions.distribution
    agent.actions.distribution = lambda x, mask: logits.append(x[0]) or distribution(x, mask)
    actions = [policy.act(observation, 1.0, greedy=True) for observation in acted["observations"]]
    assert actions == acted["greedy_actions"]
    np.testing.assert_allclose(logits, acted["logits"], atol=1e-5)


def test_a_released_run_tests_exports_and_resumes_with_all_its_history(logdir):
    before, summaries = latest(logdir), read_lines(logdir / "metrics.jsonl")
    assert train(Config(mode="test", logdir=logdir)).mean_return > 5
    assert train(Config(mode="export", logdir=logdir)).frames == before.progress.frames
    for frames in (400, 500):
        train(Config(logdir=logdir, total_environment_frames=frames, learning_rate=0))
    old, new = before.policies["default"], latest(logdir).policies["default"]
    for name in old.weights.keys() | new.weights.keys():
        if not name.startswith("normalizer"):  # Its statistics move at any learning rate.
            np.testing.assert_equal(new.weights[name], old.weights[name])
    assert new.learner.keys() == old.learner.keys()
    now = read_lines(logdir / "metrics.jsonl")
    assert now[: len(summaries)] == summaries
    steps = sorted(event.step for event in events_in(logdir).Tensors("total_loss"))
    assert steps == [line["frames"] for line in now]
