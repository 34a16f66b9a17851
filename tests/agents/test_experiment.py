import os
from pathlib import Path

import pytest

from impala import RunError
from impala.agents import Agent, AgentExperiment, CartPoleConfig, LinearQAgent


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
    assert len(experiment.plot(err="std").axes[0].lines) == 3

    experiment.save("kept")
    loaded = AgentExperiment.load("kept")
    assert loaded.agents == experiment.agents and loaded.best_agent == experiment.best_agent


def test_when_all_fail_the_cause_is_shown():
    config = CartPoleConfig("linear_q")
    experiment = AgentExperiment(LinearQAgent, config, n_reps=1, training_options={"episodes": 1})
    with pytest.raises(RunError, match="episodes"):
        experiment.run()
