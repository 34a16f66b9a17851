"""Each problem is named once, and the same symptom in a run that learns is not."""

import json

import numpy as np
import pytest

from impala import Config
from impala.reporting.learning import LearningMonitor, LearningSettings, TaskFacts
from impala.specs.trajectory import Episode
from impala.train import train
from tests.pipeline import read_lines
from tests.toy_levels import level

SETTINGS = {"torso": "mlp", "core": "none", "num_actors": 50, "batch_size": 8, "unroll_length": 8}
SETTINGS |= {"reward_clipping": "none"}
HEALTHY = {"explained_variance": 0.8, "entropy": 0.4, "policy_lag": 1, "behaviour_kl": 0.001}
RETURNS = {
    "flat": lambda done, noise: 20 + noise,
    "rising": lambda done, noise: 20 + 100 * done + noise,
    "plateau": lambda done, noise: 20 + 100 * min(done, 0.1) + noise,
    "solved": lambda done, noise: np.minimum(50, 20 + 200 * done + noise),
    "constant": lambda done, noise: 0 * noise - 200,
}


def problems(returns, signals, settings=None, task=(True, 0), steps=1_000_000, start=0):
    """Plays twenty summaries, with a resume after each."""
    settings = Config(**SETTINGS).select(LearningSettings)._replace(**settings or {})
    random, state, found = np.random.default_rng(0), {}, []
    for index in range(21):
        now = start + max(64, index * steps // 20)
        monitor = LearningMonitor(settings, TaskFacts(*task), start, state)
        scores = RETURNS[returns](index / 20, random.normal(size=100)).tolist()
        for row, score in enumerate(scores):
            monitor.add_episode("A", Episode(row % 50, 0, score, 20, {}))
        summary = {"steps": now, "rewarded_share": 1, "mean_length": 20, **HEALTHY, **signals}
        summary = {name: x(index) if callable(x) else x for name, x in summary.items()}
        summary |= {} if index else {"entropy": 0.7}
        found += monitor.review(summary, {"A": scores}, is_last=False)
        state = json.loads(json.dumps(monitor.state()))
    return found


@pytest.mark.parametrize(
    ("returns", "signals", "more", "words"),
    [
        ("plateau", {"explained_variance": 0}, {}, "--algorithm=appo --normalize_observations"),
        (
            "flat",
            {"explained_variance": 0},
            {"settings": {"algorithm": "appo", "normalize_observations": True}},
            "lower --discounting",
        ),
        ("flat", {"entropy": 0.001}, {"settings": {"algorithm": "appo"}}, "pass --adapt_entropy;"),
        ("flat", {"entropy": -9}, {"task": (True, 2)}, "collapsed"),
        ("flat", {"entropy": 0.7}, {}, "lower --entropy_cost; for larger updates, raise --lea"),
        ("plateau", {"entropy": 2}, {"task": (True, 2)}, "has not fallen"),
        ("constant", {"rewarded_share": 0, "entropy": 0.7}, {}, "No reward has been seen"),
        ("constant", {}, {"settings": {"algorithm": "dqn"}}, "--exploration_frames"),
        ("flat", {"policy_lag": 30, "behaviour_kl": 0.5}, {}, "Raise --batch_size"),
    ],
)
def test_a_problem_is_named_once_with_its_setting(returns, signals, more, words):
    (found,) = problems(returns, signals, **more)
    assert words in found


@pytest.mark.parametrize(
    ("returns", "signals", "more"),
    [
        ("flat", {}, {}),
        ("solved", {"explained_variance": -3, "entropy": 0.001}, {}),
        ("plateau", {"entropy": 0.001}, {}),
        ("plateau", {"explained_variance": -1}, {}),
        ("plateau", {"explained_variance": lambda index: 0.8 * (index < 4)}, {}),
        ("rising", {"entropy": 0.7, "policy_lag": 30, "behaviour_kl": 0.5}, {}),
        ("plateau", {"policy_lag": 30}, {}),
        ("flat", {"entropy": -1}, {"task": (True, 2)}),
        ("flat", {"explained_variance": 0, "entropy": 0.7}, {"steps": 200_000}),
        ("flat", {"explained_variance": 0, "mean_length": 1}, {}),
        ("flat", {"policy_lag": 30, "behaviour_kl": 1}, {"settings": {"algorithm": "dqn"}}),
        ("constant", {"entropy": 0.001}, {"task": (False, 0)}),  # Self-play.
        ("constant", {"entropy": 0.001}, {"settings": {"init_from": "trained"}}),
        ("constant", {"explained_variance": 0}, {"start": 10**6}),  # From an older checkpoint.
    ],
)
def test_a_healthy_run_raises_no_alarm(returns, signals, more):
    assert problems(returns, signals, **more) == []


def test_a_real_run_that_is_never_rewarded_says_so_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("impala.reporting.learning._PATIENCE", 1000)
    settings = {"env_wrappers": ["tests.steered_levels:pay_nothing"], "summary_seconds": 1e-3}
    settings |= {"algorithm": "impala"}
    settings |= {"num_actors": 4, "batch_size": 4, "unroll_length": 8, "num_workers": 1}
    train(
        Config(
            level_name=level("Chain"), logdir=tmp_path, total_environment_frames=1500, **settings
        )
    )
    assert capsys.readouterr().err.count("No reward has been seen") == 1
    (line,) = (line for line in read_lines(tmp_path / "metrics.jsonl") if "problems" in line)
    assert line["rewarded_share"] == 0 and line["steps"] >= 1000
