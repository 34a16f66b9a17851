"""Trains several agents of one kind on CartPole, and plots them in cartpole_CartPole-v1.png."""

import argparse

from impala import agents

KINDS = {
    "linear_q": "LinearQAgent",
    "double_dueling_dqn": "DeepQAgent",
    "reinforce": "ReinforceAgent",
    "actor_critic": "ActorCriticAgent",
    "ppo": "PPOAgent",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--agent", choices=KINDS, default="linear_q")
parser.add_argument("--episodes", type=int, default=500)
parser.add_argument("--repeats", type=int, default=4)
parser.add_argument("--jobs", type=int, default=2)
arguments = parser.parse_args()

experiment = agents.AgentExperiment(
    getattr(agents, KINDS[arguments.agent]),
    agents.CartPoleConfig(arguments.agent),
    name="cartpole",
    n_reps=arguments.repeats,
    n_jobs=arguments.jobs,
    training_options={"n_episodes": arguments.episodes},
)
experiment.run()
experiment.save("cartpole_experiment")
print("Scores:", ", ".join(f"{score:.0f}" for score in experiment.agent_scores))
