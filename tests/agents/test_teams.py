import json
from pathlib import Path
from unittest import mock

import numpy as np
import pettingzoo
import pytest
from gymnasium.spaces import Box
from mpe2 import simple_speaker_listener_v4

from impala import UserError
from impala.agents import (
    AgentHook,
    IQLAgents,
    MADDPGAgent,
    MultiAgentCycleEnvRunner,
    PettingZooTask,
    TensorboardLogger,
)
from tests.agents.kinds import changed
from tests.pipeline import events_in


def walkers(**options):
    task = PettingZooTask(pettingzoo.make("aec", "sisl/multiwalker-v10"))
    sizes = {"state_size": task.state_size[0], "action_size": task.action_size.shape[0]}
    team = MADDPGAgent(**sizes, agent_number=3, hidden_layers=(8,), batch_size=8, seed=0)
    return MultiAgentCycleEnvRunner(task, team, max_iterations=10, **options)


def test_an_update_changes_every_network_and_a_stopped_run_resumes(caplog):
    runner = walkers(data_logger=TensorboardLogger("log"))
    team, start = runner.multi_agent, runner.multi_agent.to_data().arrays
    assert len(runner.run(max_episodes=10, checkpoint_every=1, log_episode_freq=5)) == 10
    assert caplog.messages == ["Couldn't load state. Forcing restart."]
    networks = {name for name in start if name.endswith("/w") and "optimizer" not in name}
    assert changed({name: start[name] for name in networks}, team.to_data().arrays) == networks
    assert len(networks) == 3 * 4 * 2
    events = events_in("log")
    assert [event.step for event in events.Tensors("episode/score/walker_2")] == [*range(1, 11)]
    assert events.Tensors("loss/critic") and events.Tensors("walker_0/loss")

    name = f"{runner.task.name}_MADDPG"
    assert str(runner) == f"MultiAgentCycleEnvRunner<{runner.task.name}, MADDPG>"
    state = json.loads(Path(f"run_states/{name}_e10.json").read_text())
    assert state["tot_iterations"] == 100 and state["epsilon"] == pytest.approx(0.995**10)
    Path(f"run_states/{name}_other_e99.json").touch()
    resumed = walkers()
    assert resumed.run(max_episodes=10) == runner.all_scores[-1:]
    assert resumed.multi_agent == team and resumed.epsilon == runner.epsilon
    assert AgentHook.unhook(AgentHook(team, "team.pt")) == team

    other = MultiAgentCycleEnvRunner(runner.task, MADDPGAgent(31, 4, 3, hidden_layers=[9]))
    with pytest.raises(UserError, match="other networks"):
        other.run()


def test_cycles_and_their_logs():
    runner = walkers(data_logger=mock.Mock(), debug_log=True)
    runner.multi_agent = team = mock.Mock(act=lambda *_: np.zeros(4, np.float32))
    assert runner.interact_episode()[1] == team.commit.call_count == 10
    runner.log_data_interaction()
    assert runner.data_logger.log_values_dict.call_count == 90
    team.log_metrics.assert_called_once_with(runner.data_logger, 10, full_log=False)
    assert runner.interact_episode(max_iterations=20, log_interaction_freq=5)[1] == 20
    assert team.log_metrics.call_count == 5 and not runner.data_logger.log_value.called


def test_each_agent_gets_its_own_outcome_and_a_time_limit_is_not_done():
    team = mock.Mock(act=lambda name, *_: {"player_0": 1, "player_1": 0}[name])
    runner = MultiAgentCycleEnvRunner(
        PettingZooTask(pettingzoo.make("aec", "classic/rps-v2")), team
    )
    assert runner.interact_episode() == ({"player_0": 15, "player_1": -15}, 15)
    assert [call[0] for call in team.method_calls] == ["step", "step", "commit"] * 15
    outcomes = {(n, a, r, int(seen), d) for (n, _, a, r, seen, d), _ in team.step.call_args_list}
    assert outcomes == {("player_0", 1, 1, 0, False), ("player_1", 0, -1, 1, False)}


def test_the_goal_stops_and_saves_once_the_window_is_full():
    runner = walkers(window_len=3)
    assert len(runner.run(reward_goal=-1e9, force_new=True)) == 3
    assert len(list(Path("run_states").glob("*_e3.*"))) == 2


@pytest.mark.long
def test_maddpg_learns_each_agents_own_reward_over_two_steps():
    """The speaker is paid a step later, for its word. The other is paid for copying its own cue."""
    actions = {"speaker": Box(0, 4, (1,)), "copier": Box(-1, 1, (2,))}
    settings = {"hidden_layers": (32,), "actor_lr": 2e-3, "critic_lr": 1e-2, "tau": 0.1, "seed": 0}
    team, random = (
        MADDPGAgent({"speaker": 2, "copier": 1}, actions, **settings),
        np.random.default_rng(0),
    )
    for _ in range(400):
        seen = [0, 0]
        for done in (False, True):
            cue = random.choice([-0.5, 0.5], 1)
            word, copy = team.act("speaker", seen, 2), team.act("copier", cue, 1)
            following = [1, word[0] - 2]
            team.step("speaker", seen, word, -done * abs(seen[1] - 1), following, done)
            team.step("copier", cue, copy, -abs(copy - cue).sum(), cue, done)
            team.commit()
            seen = following
    assert team.act("speaker", [0, 0]) == pytest.approx([3], abs=0.5)
    for cue in (-0.5, 0.5):
        assert team.act("copier", [cue]) == pytest.approx([cue, cue], abs=0.25)


def test_iql_learns_and_keeps_to_masks():
    team = IQLAgents(1, 3, 2, batch_size=8, lr=0.02, hidden_layers=[8], seed=0)
    for _ in range(80):
        for name, best in ("a", 2), ("b", 1):
            action = team.act(name, [1], 1.0)
            team.step(name, [1], action, action == best, [1], True)
        team.commit()
    assert (team.act("a", [1]), team.act("b", [1])) == (2, 1)
    assert AgentHook(team).agent == team

    task = PettingZooTask(pettingzoo.make("aec", "classic/tictactoe-v3"))
    team = IQLAgents(task.observation_spaces, task.action_spaces, batch_size=4, seed=0)
    runner = MultiAgentCycleEnvRunner(task, team)
    assert all(sum(scores.values()) == 0 for scores in runner.run(max_episodes=10))
    assert set(team.loss) == set(task.agents)


def test_spaces_that_do_not_fit_are_named():
    task = PettingZooTask(simple_speaker_listener_v4.parallel_env())
    with pytest.raises(UserError, match="Use IQLAgents"):
        MADDPGAgent(task.observation_spaces, task.action_spaces)
    team = MADDPGAgent(3, 3, 2)
    with pytest.raises(UserError, match=r"task\.observation_spaces"):
        team.act("listener_0", np.zeros(11))
