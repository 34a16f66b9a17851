import json
import os
import shutil
from pathlib import Path

import pytest

from impala import RunError, UserError
from impala.agents import Agent, AgentExperiment, CartPoleConfig, EpisodeReport, LinearQAgent

DATA = Path(__file__).parents[1] / "data"


class Unlucky(LinearQAgent):
    """Repeat 0 dies every time, 1 dies once, and 2 raises."""

    def train(self, **options):
        mark = Path(f"{Path(self.name).name}.died")
        if self.name.endswith("_0") or (self.name.endswith("_1") and not mark.exists()):
            mark.touch()
            os._exit(1)
        if self.name.endswith("_2"):
            raise OverflowError("unlucky")
        super().train(**options)


def test_crashed_repeats_lose_no_others():
    options = {"n_episodes": 20}
    experiment = AgentExperiment(Unlucky, CartPoleConfig("linear_q"), "out/x", 4, 2, options)
    experiment.run()
    assert sorted(experiment.failures) == [0, 2] and len(experiment.agents) == 2
    worst, best = sorted(experiment.agent_scores)
    assert worst == experiment.worst_agent.training_history.current_performance < best
    assert Agent.load("out/x_CartPole-v1_best") == experiment.best_agent
    assert Path("out/x_CartPole-v1.png").exists()

    experiment.save("kept")
    loaded = AgentExperiment.load("kept")
    assert loaded.agents == experiment.agents and loaded.best_agent == experiment.best_agent
    loaded.save("kept")
    failures = AgentExperiment.load("kept").failures
    assert sorted(failures) == [0, 2] and str(failures[2]) == "OverflowError: unlucky"


@pytest.mark.parametrize(
    ("err", "low", "high"), [("range", 0, 9), ("std", 3 - 18**0.5, 3 + 18**0.5)]
)
def test_the_plot_shows_the_mean_the_best_the_worst_and_the_spread(err, low, high):
    experiment = AgentExperiment(LinearQAgent, None)
    for reward in (0, 9, 0):
        experiment.agents.append(agent := LinearQAgent("CartPole-v1"))
        agent.training_history.history = [EpisodeReport(1, 0, reward)] * 2
    (axes,) = experiment.plot(err).axes
    assert [line.get_ydata().tolist() for line in axes.lines] == [[3, 3], [9, 9], [0, 0]]
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((low, high))


def test_when_all_fail_the_cause_is_shown():
    config = CartPoleConfig("linear_q")
    experiment = AgentExperiment(LinearQAgent, config, n_reps=1, training_options={"episodes": 1})
    with pytest.raises(RunError, match="episodes"):
        experiment.run()


def test_a_stored_experiment_names_its_failed_repeats():
    failures = AgentExperiment.load(DATA / "experiment_2" / "experiment").failures
    assert list(failures) == [1] and "picks one of several actions" in str(failures[1])
    folder = Path(shutil.copytree(DATA / "experiment_1" / "experiment", "first_format"))
    assert AgentExperiment.load(folder).failures == {}
    description = json.loads((folder / "experiment.json").read_text())
    description["settings"]["n_reps"] = 3
    (folder / "experiment.json").write_text(json.dumps(description))
    assert list(AgentExperiment.load(folder).failures) == [2]


def test_a_second_experiment_keeps_all_of_the_first():
    config = CartPoleConfig("linear_q")
    first, second = (
        AgentExperiment(LinearQAgent, config, "x", 1, 1, {"n_episodes": count}) for count in (2, 3)
    )
    first.run()
    first.save("kept")
    plot = Path("x_CartPole-v1.png").read_bytes()
    second.run()
    second.plot("std")
    for _ in range(2):
        second.save("kept")
    assert Path("x_CartPole-v1.png").read_bytes() == plot
    assert sorted(map(str, Path().glob("*.png"))) == ["x_CartPole-v1.png", "x_CartPole-v1_2.png"]
    assert Agent.load("x_CartPole-v1_best") == first.best_agent
    assert Agent.load("x_CartPole-v1_best_2") == second.best_agent
    assert sorted(os.listdir("kept")) == ["agent_0", "earlier", "experiment.json"]
    assert AgentExperiment.load("kept/earlier").agents == first.agents
    assert AgentExperiment.load("kept").agents == second.agents


@pytest.mark.parametrize("name", ["experiment.json", "agent_0"])
def test_an_experiment_replaces_no_file_of_the_users(name):
    Path(name).write_text('{"notes": 1}')
    with pytest.raises(UserError, match="Pass another"):
        AgentExperiment.load(DATA / "experiment_1" / "experiment").save(".")
    assert os.listdir() == [name] and Path(name).read_text() == '{"notes": 1}'
