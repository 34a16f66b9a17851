"""No save replaces the work of another agent, another run or the user."""

import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from impala import UserError, agents
from impala.agents import Agent, AgentHook, MixedStrategyAgent, self_play_training
from tests import samples
from tests.agents.kinds import QUIET, build

TASK = agents.generate_task("RockPaperScissors-v0")


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def test_each_agent_keeps_its_own_default_file():
    first, second = build("linear_q"), build("linear_q", seed=1)
    paths = first.save(), second.save()
    assert paths == ("linear_q_CartPole-v1", "linear_q_CartPole-v1_2")
    for agent in (first, second):
        agent.train(3, 2, checkpoint_every=2, **QUIET)
    assert list(map(Agent.load, paths)) == [first, second] and len(os.listdir()) == 2


def test_a_loaded_agent_replaces_its_file_unless_another_has_saved_there_since():
    path = build("linear_q").save()
    one, other = Agent.load(path), Agent.load(path)
    one.train(1, 2, **QUIET)
    assert (one.save(), other.save(), one.clone().save()) == (path, f"{path}_2", f"{path}_3")
    assert Agent.load(path) == one


def test_a_file_of_the_users_stays():
    notes = Path("random_CartPole-v1")
    notes.write_text("mine")
    agent = build("random")
    assert agent.save() == "random_CartPole-v1_2"
    for save in (agent.save, lambda path: AgentHook(agent, path)):
        with pytest.raises(UserError, match="not a saved agent"):
            save(notes)
    assert notes.read_text() == "mine"


def test_a_given_path_is_used_and_the_agent_that_was_there_is_kept():
    first, second = build("random"), build("random", seed=1)
    Path("a.pt").touch()  # As tempfile leaves it.
    first.save("a.pt")
    hook = AgentHook(second, "a.pt")
    AgentHook(hook.unhook(), "a.pt")
    assert sorted(os.listdir()) == ["a.pt", "a.pt.earlier"]
    assert (Agent.load("a.pt"), Agent.load("a.pt.earlier")) == (second, first)


def test_example_goes_on_with_the_agent_of_its_own_wrappers():
    plain = agents.CartPoleConfig("random")
    wrappers = {"env_wrappers": ("gymnasium.wrappers:FlattenObservation",)}
    wrapped = mock.Mock(build=lambda: plain.build() | wrappers)
    runs = [
        agents.RandomAgent.example(config, n_episodes=1, **QUIET)
        for config in (plain, wrapped, wrapped, plain)
    ]
    assert [len(agent.training_history.history) for agent in runs] == [1, 1, 2, 2]


def play(move, episodes, **options):
    scheme = agents.DeltaDistributionalSelfPlay(save_every_n_episodes=1)
    agent = MixedStrategyAgent(np.eye(3)[move], "A", seed=0)
    return self_play_training(TASK, agent, scheme, episodes, **options)[0]


def moves_in(folder):
    return [np.argmax(one.support_vector) for one in agents.load_population_from_path(folder)]


@pytest.mark.parametrize("initial_episode", [0, 9])
def test_a_second_self_play_run_has_its_own_archive(initial_episode):
    play(0, 4)
    before = contents("d=0SP-A")
    play(1, 2, initial_episode=initial_episode)
    assert contents("d=0SP-A") == before and moves_in("d=0SP-A_2") == [1, 1]


def test_self_play_goes_on_in_the_archive_of_its_menagerie():
    play(0, 2)
    hooks = play(1, 2)
    play(2, 1, menagerie=hooks, initial_episode=2)
    play(1, 1, menagerie=agents.load_population_from_path("d=0SP-A_2"), initial_episode=3)
    assert {name: moves_in(name) for name in os.listdir()} == {
        "d=0SP-A": [0, 0],
        "d=0SP-A_2": [1, 1, 2, 1],
    }


def test_self_play_runs_that_start_together_do_not_share_an_archive():
    def after_another_run(indices):
        play(1, 2)
        return indices[0]

    scheme = agents.DeltaDistributionalSelfPlay(0, after_another_run)
    self_play_training(TASK, MixedStrategyAgent([1, 0, 0], "A"), scheme, 1)
    assert (moves_in("d=0SP-A"), moves_in("d=0SP-A_2")) == ([0], [1, 1])


def test_psro_does_not_carry_one_menageries_results_over_to_another():
    rock, paper = (AgentHook(MixedStrategyAgent(np.eye(3)[move])) for move in range(2))
    scheme = agents.PSRONashResponse(TASK)
    for menagerie in ([rock, paper], [paper, rock], [paper]):
        assert scheme.opponent_sampling_distribution(menagerie, None) == [paper]


def test_a_new_team_run_keeps_the_earlier_states_and_is_the_one_that_resumes():
    samples.cycle_runner("states").run(max_episodes=3, checkpoint_every=1)
    before, second = contents("states"), samples.cycle_runner("states")
    second.run(max_episodes=1, checkpoint_every=1, force_new=True)
    assert contents("states/earlier") == before
    resumed = samples.cycle_runner("states")
    resumed.run(max_episodes=1)
    assert resumed.episode == 1
    np.testing.assert_equal(*(one.multi_agent.to_data().arrays for one in (resumed, second)))
    resumed.save_state("rps_v2_IQL")
    resumed.run(max_episodes=2, checkpoint_every=1)
    assert len(contents("states")) == 4 and len(os.listdir("states")) == 5  # With `earlier`.


def test_a_team_run_keeps_earlier_gifs_and_logs_its_last_episodes():
    runner = samples.cycle_runner("states")
    runner.task.render = lambda: np.zeros((4, 4, 3), np.uint8)
    runner.data_logger, runner.max_iterations = mock.Mock(), 2
    (gif := Path("gifs/rps_v2_IQL_e3.gif")).parent.mkdir()
    gif.write_text("earlier")
    runner.run(max_episodes=3, gif_every_episodes=3, log_episode_freq=2)
    assert gif.read_text() == "earlier"
    assert Path("gifs/rps_v2_IQL_e3_2.gif").read_bytes().startswith(b"GIF")
    assert [call.args[2] for call in runner.data_logger.log_values_dict.mock_calls] == [1, 2, 3]
