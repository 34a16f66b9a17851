"""A small agent of each kind."""

from impala import agents

CLASSES = {
    "random": agents.RandomAgent,
    "linear_q": agents.LinearQAgent,
    "dqn": agents.DeepQAgent,
    "double_dueling_dqn": agents.DeepQAgent,
    "reinforce": agents.ReinforceAgent,
    "actor_critic": agents.ActorCriticAgent,
    "ppo": agents.PPOAgent,
}
_SMALL = {
    agents.DeepQAgent: {"buffer_size": 4},
    agents.PPOAgent: {"horizon": 8, "mini_batch_size": 4, "optimization_epochs": 2},
}
QUIET = {"verbose": False, "render": False}


def build(kind, **settings):
    settings = {"seed": 0, **_SMALL.get(CLASSES[kind], {}), **settings}
    return CLASSES[kind](**agents.CartPoleConfig(kind).build() | settings)


def weights(agent):
    arrays = agent.frozen_data().arrays
    return {name: array for name, array in arrays.items() if name.startswith("weights/")}


def changed(before, after):
    return {name for name in before if (before[name] != after[name]).any()}
