"""Each kind learns a task whose best return is known."""

import numpy as np
import pytest

from impala import agents
from impala.agents import ModelArchitecture
from tests.agents.kinds import QUIET, changed, weights
from tests.toy_levels import level

pytestmark = pytest.mark.long

FAST = {"model_architecture": ModelArchitecture((16,), 0.01)}


def mean_return(agent, episodes=50):
    return np.mean([agent.play_episode(render=False).total_reward for _ in range(episodes)])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("DeepQAgent", {**FAST, "buffer_size": 100, "priority_exponent": 0.6}),
        ("PPOAgent", {**FAST, "horizon": 32, "mini_batch_size": 16}),
        ("TabularQAgent", {"eps": agents.EpsilonGreedy(0.5)}),
    ],
)
def test_a_chain(kind, settings):
    agent = getattr(agents, kind)(level("Chain"), seed=0, **settings)
    agent.train(100, **QUIET)
    assert mean_return(agent) > 2.8  # Of 3; random play gets 1.5.


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("LinearQAgent", {"final_reward": -200}),
        ("ReinforceAgent", FAST),
        ("ActorCriticAgent", FAST),
    ],
)
@pytest.mark.extended
def test_cartpole(kind, settings):
    agent = getattr(agents, kind)("CartPole-v1", seed=0, **settings)
    while not agent.training_history.current_performance > 70:  # Random play gets 22.
        assert len(agent.training_history.history) < 400
        agent.train(5, 100, **QUIET)


@pytest.mark.extended
def test_ppo_with_an_lstm_remembers():
    agent = agents.PPOAgent(level("Recall"), seed=0, recurrent=True, optimization_epochs=4, **FAST)
    agent.train(1200, **QUIET)
    assert mean_return(agent) > 0.9


def test_ppo_takes_continuous_actions():
    agent = agents.PPOAgent("Pendulum-v1", seed=0, horizon=8, mini_batch_size=4)
    start = weights(agent)
    agent.train(1, 10, **QUIET)
    assert agent.action_space.contains(agent.get_action(agent.observation_space.sample()))
    assert agent.clone() == agent and "weights/log_deviation" in changed(start, weights(agent))
