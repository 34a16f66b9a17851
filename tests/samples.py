"""What is asked of the stored samples in tests/data, both when they are recorded and ever after."""

import numpy as np
import pettingzoo
import tensorflow as tf

import impala
from impala import agents

OBSERVATIONS = (2 * np.random.default_rng(0).standard_normal((24, 4))).round(2).astype(np.float32)


def run_acts(logdir, observations):
    policy = impala.load(logdir)
    agent, logits = policy._served._network, []
    policy._act = policy._served.act  # Eager, so that the logits can be watched.
    distribution = agent.actions.distribution
    agent.actions.distribution = lambda x, mask: logits.append(x[0]) or distribution(x, mask)
    actions = [policy.act(observation, 1.0, greedy=True) for observation in observations]
    return {"greedy_actions": [int(a) for a in actions], "logits": np.array(logits).tolist()}


def export_acts(folder):
    """Returns each step's greedy action, followed by the memory after it."""
    policy, steps = tf.saved_model.load(str(folder)), []
    state = policy.initial_state(1)
    for index, observation in enumerate(OBSERVATIONS):
        action, state = policy.act_greedy(observation[None], [1.0], [index == 0], state)
        steps.append(np.concatenate(tf.nest.flatten((action, state)), axis=None).tolist())
    return steps


def agent_acts(agent):
    if hasattr(agent, "commit"):  # A team.
        actions = [agent.act(name, seen) for seen in OBSERVATIONS for name in "ab"]
    else:
        agent.training = False
        is_tabular = hasattr(getattr(agent, "algorithm", None), "Q_table")
        actions = [agent.take_action(seen) for seen in (range(16) if is_tabular else OBSERVATIONS)]
    return np.array(actions).tolist()


def experiment_acts(experiment):
    return {
        "scores": experiment.agent_scores,
        "training_options": experiment.training_options,
        "actions": list(map(agent_acts, experiment.agents)),
    }


def cycle_runner(state_dir):
    task = agents.PettingZooTask(pettingzoo.make("aec", "classic/rps-v2"))
    team = agents.IQLAgents(
        task.observation_spaces, task.action_spaces, hidden_layers=(4,), batch_size=4
    )
    return agents.MultiAgentCycleEnvRunner(task, team, state_dir=state_dir)


def runner_acts(runner):
    team, names = runner.multi_agent, runner.task.agents
    return {
        "progress": [runner.episode, runner.iteration, runner.epsilon],
        "last_score": runner.all_scores[-1],
        "actions": [int(team.act(name, seen)) for name in names for seen in range(4)],
    }


def learn_a_little(agent):
    if not hasattr(agent, "commit"):
        return agent.train(3, 20, verbose=False, render=False)
    for seen in OBSERVATIONS:
        for name in "ab":
            agent.step(name, seen, agent.act(name, seen, 0.5), seen[0], -seen, False)
        agent.commit()
