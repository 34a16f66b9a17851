"""What each format version wrote. `acted.json` holds what that version's agent did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from impala import Config, agents
from impala.agents.cycle_runner import STATE_FORMAT_VERSION
from impala.agents.experiment import EXPERIMENT_FORMAT_VERSION
from impala.agents.stored import AGENT_FORMAT_VERSION
from impala.runs.export import EXPORT_FORMAT_VERSION
from impala.storage.files import read_archive, write_archive
from impala.storage.folder import FIRST_FORMAT_VERSION, FORMAT_VERSION
from impala.train import train
from tests import samples
from tests.pipeline import events_in, latest, read_lines

DATA = Path(__file__).parents[1] / "data"


def up_to(version):
    return range(1, version + 1)


def acts_of(sample):
    return json.loads((sample / "acted.json").read_text())


@pytest.fixture(params=range(FIRST_FORMAT_VERSION, FORMAT_VERSION + 1))
def released(request):
    return DATA / f"format_{request.param}"


@pytest.fixture
def logdir(released, tmp_path):
    return Path(shutil.copytree(released / "run", tmp_path / "run"))


def test_a_released_run_acts_as_it_did(released, logdir):
    acted = acts_of(released)
    now = samples.run_acts(logdir, acted["observations"])
    assert now["greedy_actions"] == acted["greedy_actions"]
    np.testing.assert_allclose(now["logits"], acted["logits"], atol=1e-5)


@pytest.mark.parametrize("version", range(2, EXPORT_FORMAT_VERSION + 1))
def test_a_released_export_acts_as_it_did_and_as_a_new_one_of_its_run(version, tmp_path):
    export, acted = DATA / f"export_{version}" / "export", acts_of(DATA / f"export_{version}")
    logdir = shutil.copytree(DATA / acted["run"] / "run", tmp_path / "run")
    train(Config(mode="export", logdir=logdir))
    for folder in (export, logdir / "export"):
        np.testing.assert_allclose(samples.export_acts(folder), acted["steps"], atol=1e-5)
    old, new = (json.loads((f / "interface.json").read_text()) for f in (export, logdir / "export"))
    assert old.pop("format_version") == version
    assert old.keys() <= new.keys() and old["inputs"] == new["inputs"]


@pytest.mark.parametrize(
    "file",
    [
        pytest.param(DATA / f"agents_{version}" / f"{kind}.agent", id=f"{kind}-{version}")
        for version in up_to(AGENT_FORMAT_VERSION)
        for kind in acts_of(DATA / f"agents_{version}")
    ],
)
def test_a_released_agent_opens_whole_acts_as_it_did_and_goes_on_learning(file):
    agent, (_, stored) = getattr(agents, file.stem).load(file), read_archive(file)
    np.testing.assert_equal(agent.to_data().arrays, stored)
    np.testing.assert_allclose(
        samples.agent_acts(agent), acts_of(file.parent)[file.stem], atol=1e-5
    )
    samples.learn_a_little(agent)
    now = agent.to_data().arrays
    weights = [name for name in stored if "weights/" in name or "/actor/" in name]
    moved = [not np.array_equal(now[name], stored[name]) for name in weights]
    assert any(moved) or file.stem == "RandomAgent"


def test_a_released_agent_finds_a_hash_function_that_has_moved(tmp_path):
    """It was trained against rock, and beat it in all five rounds."""
    file = DATA / "agents_1" / "rock_paper_scissors.agent"
    assert read_archive(file)[0]["settings"]["hash_function"].startswith("impala.environments.")
    task = agents.generate_task("RockPaperScissors-v0", max_repetitions=5, stacked_observations=1)
    agent, rock = agents.TabularQAgent.load(file), agents.MixedStrategyAgent([1, 0, 0])
    assert task.run_episode([agent, rock]).returns == [5, -5]
    saved_again, _ = read_archive(agent.save(tmp_path / "again"))
    assert saved_again["settings"]["hash_function"].startswith("impala.agents.")


@pytest.mark.parametrize("version", up_to(EXPERIMENT_FORMAT_VERSION))
def test_a_released_experiment_has_its_scores_and_agents(version):
    sample = DATA / f"experiment_{version}"
    experiment = agents.AgentExperiment.load(sample / "experiment")
    assert samples.experiment_acts(experiment) == acts_of(sample)


@pytest.mark.parametrize("version", up_to(STATE_FORMAT_VERSION))
def test_a_released_cycle_runner_goes_on_where_it_was(version, tmp_path):
    sample = DATA / f"runner_{version}"
    runner = samples.cycle_runner(shutil.copytree(sample / "run_states", tmp_path / "states"))
    episode = acts_of(sample)["progress"][0]
    runner.run(max_episodes=episode)
    assert samples.runner_acts(runner) == acts_of(sample)
    (team,) = sample.glob("run_states/*.agent")
    np.testing.assert_equal(runner.multi_agent.to_data().arrays, read_archive(team)[1])
    assert len(runner.run(max_episodes=episode + 2)) == 3


def test_a_released_run_tests_exports_and_resumes_with_all_its_history(logdir):
    before, summaries = latest(logdir), read_lines(logdir / "metrics.jsonl")
    assert train(Config(mode="test", logdir=logdir, test_num_episodes=3)).mean_return > 5
    tested = json.loads((logdir / "test.json").read_text())
    assert tested["frames"] == before.progress.frames
    assert len(tested["levels"]["CartPole-v1"]["returns"]) == 3
    assert train(Config(mode="export", logdir=logdir)).frames == before.progress.frames
    for frames in (400, 500):
        train(Config(logdir=logdir, total_environment_frames=frames, learning_rate=0))
        assert latest(logdir).progress.frames >= frames
    old, new = before.policies["default"], latest(logdir).policies["default"]
    for name in old.weights.keys() | new.weights.keys():
        if not name.startswith("normalizer"):  # Its statistics move at any learning rate.
            np.testing.assert_equal(new.weights[name], old.weights[name])
    assert new.learner.keys() == old.learner.keys()
    now = read_lines(logdir / "metrics.jsonl")
    assert now[: len(summaries)] == summaries
    steps = sorted(event.step for event in events_in(logdir).Tensors("total_loss"))
    assert steps == [line["frames"] for line in now]


def test_a_released_best_is_set_aside_and_never_taken_for_the_latest(tmp_path):
    logdir = shutil.copytree(DATA / "format_3" / "run", tmp_path / "run")
    # As a killed run leaves it: far ahead of the last checkpoint, and chosen by an evaluation.
    description, arrays = read_archive(next(logdir.glob("checkpoints/*")))
    description["progress"]["frames"] = 10**6
    description["score"] = {"value": 500, "measured_on": "CartPole-v1"}
    write_archive(logdir / "checkpoints" / "best.npz", description, arrays)
    result = train(Config(logdir=logdir, total_environment_frames=400, eval_every=50))
    assert latest(logdir).progress.frames == result.frames < 500
    assert len(list(logdir.glob("checkpoints/former-best/*"))) == 1
