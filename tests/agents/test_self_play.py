import collections
import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from impala import UserError, agents
from impala.agents import (
    AgentHook,
    AgentType,
    MixedStrategyAgent,
    generate_task,
    self_play_training,
)
from tests.agents.kinds import changed, weights

RPS = "RockPaperScissors-v0"
BUILDERS = {
    AgentType.TQL: lambda task: agents.build_TabularQ_Agent(task, {"seed": 0}),
    AgentType.DQN: lambda task: agents.build_DQN_Agent(task, {"min_memory": 4.0, "batch_size": 4}),
    AgentType.PPO: lambda task: agents.build_PPO_Agent(task, {"horizon": 8, "mini_batch_size": 8}),
    AgentType.MixedStrategyAgent: lambda _: MixedStrategyAgent([0.5, 0.5, 0]),
}


def always(move):
    return MixedStrategyAgent(np.eye(3)[move], f"always {move}")


def test_the_rules_and_the_numbering_of_states():
    task = generate_task(RPS)
    for first, second in itertools.product(range(3), repeat=2):
        wins = (first, second) in {(1, 0), (2, 1), (0, 2)}
        score = 0 if first == second else 10 if wins else -10
        assert task.run_episode([always(first), always(second)]).returns == [score, -score]
    histories = [h for length in range(4) for h in itertools.product(range(9), repeat=length)]
    numbers = [task.hash_function(np.eye(10)[[9, 9, 9, *h][-3:]].ravel()) for h in histories]
    assert sorted(numbers) == list(range(820)) == list(range(task.state_space_size))


def test_repeated_update_q_averages_1_against_rock():
    task = generate_task(RPS, max_repetitions=1)
    agent = agents.build_TabularQ_Agent(task, {"use_repeated_update_q_learning": True, "seed": 0})
    episodes = [task.run_episode([agent, always(0)], training=game < 450) for game in range(500)]
    assert np.mean([episode.returns[0] for episode in episodes[450:]]) == 1


def test_a_repeated_update_counts_as_one_over_its_chance():
    agent = agents.TabularQAgent(
        "FrozenLake-v1", learning_rate=0.5, gamma=0.5, repeated_update=True
    )
    agent.algorithm.Q_table[1] = 0, 8, 0, 0
    agent.handle_experience(0, 2, 12.0, 1)
    assert agent.algorithm.Q_table[0].tolist() == [0, 0, (1 - 0.5**4) * (12 + 0.5 * 8), 0]


@pytest.mark.parametrize("kind", BUILDERS)
def test_hooks_carry_a_copy_in_memory_or_in_a_file(kind):
    task = generate_task(RPS)
    agent = BUILDERS[kind](task)
    task.run_episode([agent, always(0)], training=True)
    in_memory, in_file = pickle.loads(pickle.dumps((AgentHook(agent), AgentHook(agent, "a/b.pt"))))
    assert (in_file.type, in_file.name, in_file.save_path) == (kind, agent.name, "a/b.pt")
    assert in_memory.agent == agent and AgentHook(agent).agent is not agent
    assert AgentHook.unhook(in_memory) == AgentHook.unhook(in_file) == agent
    assert not hasattr(in_file, "agent") and len(pickle.dumps(in_file)) < 500
    assert (AgentHook.unhook(in_file, use_cuda=True) == agent) != agent.has_networks
    task.run_episode([agent, always(1)], training=True)
    assert bool(changed(weights(in_memory.agent), weights(agent))) == bool(weights(agent))


ON_LOGICAL_DEVICES = """
import tensorflow as tf
two = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
from impala.agents import AgentHook, DeepQAgent, VirtualGPU, devices
assert VirtualGPU().on == bool(tf.config.list_physical_devices("GPU"))
devices.accelerator = lambda: "/CPU:1"

def where(agent):
    agent.play_episode(3, training=True, render=False)
    state = agent.model.named_weights() | agent.algorithm.named_state()
    return "".join({variable.device[-1] for variable in state.values()}), agent.use_cuda

agent = DeepQAgent("CartPole-v1", buffer_size=2)
for hook in AgentHook(agent, "agent.pt"), AgentHook(agent):
    assert where(AgentHook.unhook(hook)) == ("1", True)
    assert where(AgentHook.unhook(hook, use_cuda=False)) == ("0", False)
assert where(hook.agent) == ("0", True) and where(agent) == ("1", True)
on_cpu = DeepQAgent("CartPole-v1", use_cuda=False)
assert where(AgentHook.unhook(AgentHook(on_cpu), use_cuda=True)) == ("1", True)
"""


@pytest.mark.long
def test_hooks_move_every_network_and_leave_the_callers_alone():
    subprocess.run([sys.executable, "-c", ON_LOGICAL_DEVICES], check=True)


@pytest.mark.parametrize(
    ("scheme", "archived"),
    [
        (agents.NaiveSelfPlay, []),
        (agents.DeltaDistributionalSelfPlay(0.5), list(range(5, 17))),
        (agents.DeltaDistributionalSelfPlay(save_every_n_episodes=4), [8, 12, 16]),
    ],
)
def test_what_each_scheme_archives(scheme, archived):
    task = generate_task(RPS)
    agent = BUILDERS[AgentType.TQL](task)
    menagerie, same, episodes = self_play_training(task, agent, scheme, 12, 3, initial_episode=5)
    assert same is agent and [len(episode) for episode in episodes] == [20] * 12
    paths = [f"./{scheme.name}-TQL/checkpoint_episode_{index}.pt" for index in archived]
    assert [hook.save_path for hook in menagerie] == paths
    if archived:
        population = agents.load_population_from_path(Path(paths[0]).parent)
        assert population == list(map(AgentHook.unhook, menagerie)) and not population[0].training
        assert not changed(weights(population[-1]), weights(agent))


def test_the_learner_takes_both_seats_and_only_changes_are_archived():
    scheme = agents.DeltaDistributionalSelfPlay(distribution=min)
    paper = MixedStrategyAgent([0, 1, 0], seed=0)
    menagerie, _, episodes = self_play_training(
        generate_task(RPS), paper, scheme, 20, 1, [always(0)]
    )
    assert len(menagerie) == 1 and {episode.winner for episode in episodes} == {0, 1}


@pytest.mark.parametrize(
    ("scheme", "weights"),
    [
        (agents.DeltaDistributionalSelfPlay(0.3), [0, 1, 1, 1]),
        (agents.DeltaDistributionalSelfPlay(1), [0, 0, 0, 1]),
        (agents.DeltaLimitDistributionalSelfPlay(0), [1 / 16, 1 / 9, 1 / 4, 1]),
        (agents.PSRONashResponse(generate_task(RPS)), [1, 1, 1, 0]),
    ],
)
def test_whom_each_scheme_draws(scheme, weights):
    np.random.seed(0)
    menagerie, agent = (
        [AgentHook(always(move)) for move in range(3)],
        MixedStrategyAgent([1], "now"),
    )
    draws = (scheme.opponent_sampling_distribution(menagerie, agent)[0] for _ in range(2000))
    counts = collections.Counter(hook.name for hook in draws)
    shares = [counts[one.name] / 2000 for one in (*menagerie, agent)]
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.04)


def test_psro_archives_a_best_response():
    task = generate_task(RPS)
    scheme = agents.PSRONashResponse(task)
    menagerie, *_ = self_play_training(task, always(1), scheme, 40, menagerie=[always(0)])
    assert [Path(hook.save_path).stem for hook in menagerie[1:]] == ["checkpoint_episode_9"]
    assert scheme.meta_game.tolist() == [[0.5, 0], [1, 0.5]]


def test_a_turn_based_game_and_a_gymnasium_task():
    task = generate_task("pettingzoo:classic/tictactoe-v3")
    *_, episodes = self_play_training(task, BUILDERS[AgentType.DQN](task), agents.NaiveSelfPlay)
    assert len(episodes) == 10
    assert all(len(episode) >= 5 and sum(episode.returns) == 0 for episode in episodes)
    task = generate_task("CartPole-v1")
    episode = task.run_episode([BUILDERS[AgentType.PPO](task)], training=True)
    assert episode.returns == [len(episode)] and episode[-1].done


WITHOUT_TENSORFLOW = """
import sys
from impala import agents
from impala.agents import AgentExperiment, MultiAgentCycleEnvRunner, self_play_training
task = agents.generate_task("RockPaperScissors-v0")
self_play_training(task, agents.build_TabularQ_Agent(task, {}), agents.NaiveSelfPlay, 1)
agents.LinearQAgent(**agents.CartPoleConfig("linear_q").build())
assert "tensorflow" not in sys.modules
assert type(agents.Agent.load(sys.argv[1])).__name__ == "PPOAgent"
"""


@pytest.mark.long
def test_tensorflow_and_an_agents_class_are_imported_only_when_needed():
    saved = Path(__file__).parents[1] / "data" / "agents_1" / "PPOAgent.agent"
    subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW, saved], check=True)


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="delta"):
        agents.DeltaDistributionalSelfPlay(1.5)
    with pytest.raises(UserError, match="Did you mean epsstart"):
        agents.build_DQN_Agent(generate_task(RPS), {"eps_start": 1})


def test_an_opponent_has_its_own_draws_and_an_archive_is_never_overwritten():
    task, agent = generate_task(RPS), MixedStrategyAgent([0.5, 0.5, 0], seed=0)
    scheme = agents.DeltaDistributionalSelfPlay(save_every_n_episodes=1)
    menagerie, _, episodes = self_play_training(task, agent, scheme, 6, 6)
    assert any(episode.returns[0] for episode in episodes)
    with pytest.raises(UserError, match="initial_episode"):
        self_play_training(task, agent, scheme, menagerie=menagerie)
