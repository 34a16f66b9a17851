"""The algorithms, and what a user's own is made of."""

from impala.errors import UserError
from impala.learner.algorithms.base import Algorithm
from impala.learner.algorithms.dqn import Dqn
from impala.learner.algorithms.impala import Impala
from impala.learner.algorithms.policy_gradient import ActorCritic, Reinforce
from impala.learner.algorithms.ppo import Ppo
from impala.learner.objectives.common import Objective
from impala.networks.agent import AgentOutputs, Heads
from impala.trajectory import Trajectory
from impala.user_code import resolve

__all__ = ["AgentOutputs", "Algorithm", "Heads", "Impala", "Objective", "Trajectory"]

_BUILT_IN: dict[str, type[Algorithm]] = {
    "impala": Impala,
    "ppo": Ppo,
    "actor_critic": ActorCritic,
    "reinforce": Reinforce,
    "dqn": Dqn,
}


def find_algorithm(name: str) -> type[Algorithm]:
    found = _BUILT_IN.get(name) or resolve(name, "algorithm")
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UserError(f"{name} must be a subclass of impala.learner.algorithms.Algorithm.")
    return found
