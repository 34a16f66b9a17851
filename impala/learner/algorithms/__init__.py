"""The algorithms, and what a user's own is made of."""

from typing import Any

import tensorflow as tf

from impala.config.schema import Config
from impala.config.user_code import resolve
from impala.errors import UserError
from impala.learner.algorithms.appo import Appo
from impala.learner.algorithms.base import Algorithm
from impala.learner.algorithms.dqn import Dqn
from impala.learner.algorithms.impala import Impala
from impala.learner.algorithms.policy_gradient import ActorCritic, Reinforce
from impala.learner.algorithms.ppo import Ppo
from impala.learner.algorithms.sac import Sac
from impala.learner.losses import Objective
from impala.networks.architecture import NetworkSettings
from impala.networks.policy_network import AgentOutputs, Heads, PolicyNetwork
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Trajectory

__all__ = ["AgentOutputs", "Algorithm", "Heads", "Impala", "Objective", "Trajectory"]

_BUILT_IN: dict[str, type[Algorithm]] = {
    "impala": Impala,
    "appo": Appo,
    "ppo": Ppo,
    "actor_critic": ActorCritic,
    "reinforce": Reinforce,
    "dqn": Dqn,
    "sac": Sac,
}


def build_network(
    spaces: Spaces, config: Config, precision: str = "float32", **options: Any
) -> PolicyNetwork:
    """Returns a network with the heads that the algorithm asks for. It takes the `options`."""
    heads = find_algorithm(config.algorithm).heads(spaces.observation, spaces.action, config)
    settings, dtype = config.select(NetworkSettings), tf.as_dtype(precision)
    return PolicyNetwork(spaces.observation, spaces.action, settings, dtype, heads=heads, **options)


def find_algorithm(name: str) -> type[Algorithm]:
    found = _BUILT_IN.get(name) or resolve(name, "algorithm")
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UserError(f"{name} must be a subclass of impala.learner.algorithms.Algorithm.")
    return found
