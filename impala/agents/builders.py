"""Builds agents for a task from Regym's dictionaries of settings."""

from collections.abc import Mapping, Sequence
from typing import Any

import impala.agents
from impala.agents.q_learning import TabularQAgent
from impala.agents.settings import EpsilonGreedy, ModelArchitecture
from impala.agents.task import Task
from impala.environments.level_checks import require_known_keys
from impala.errors import UserError

_PPO_PASSED_THROUGH = (
    "horizon",
    "optimization_epochs",
    "mini_batch_size",
    "ppo_ratio_clip",
    "entropy_weight",
    "gradient_clip",
    "use_gae",
    "gae_tau",
    "adam_eps",
)


class _Builder:
    """Notes which keys of a config are read, and refuses any other when it builds the agent."""

    def __init__(self, task: Task, config: Mapping[str, Any], name: str) -> None:
        self._task, self._config, self._name, self._known = task, config, name, list[str]()

    def read(self, key: str, default: Any) -> Any:
        self._known.append(key)
        return self._config.get(key, default)

    def build(self, cls: type, passed_through: Sequence[str] = (), **settings: Any) -> Any:
        same = [*passed_through, "use_cuda", "seed"]
        require_known_keys(self._config, self._known + same, f"The config of {self._name}")
        settings |= {"use_cuda": False} | {k: v for k, v in self._config.items() if k in same}
        return cls(name=self._name, spaces=self._task.spaces, **settings)


def build_TabularQ_Agent(task: Task, config: Mapping[str, Any], name: str = "TQL") -> Any:
    builder = _Builder(task, config, name)
    return builder.build(
        TabularQAgent,
        learning_rate=builder.read("learning_rate", 0.9),
        gamma=builder.read("discount_factor", 0.99),
        eps=EpsilonGreedy(builder.read("epsilon_greedy", 0.1), decay=0, eps_min=0),
        repeated_update=builder.read("use_repeated_update_q_learning", False),
        temperature=builder.read("temperature", 1.0),
        hash_function=task.hash_function,
        state_space_size=task.state_space_size,
    )


def build_DQN_Agent(task: Task, config: Mapping[str, Any], name: str = "DQN") -> Any:
    read = (builder := _Builder(task, config, name)).read
    tau, decay_steps, minimum = read("tau", 0.01), read("epsdecay", 5000), read("min_memory", None)
    if not (0 < tau <= 1 and decay_steps >= 1):
        raise UserError("tau must lie in (0, 1], and epsdecay, a number of steps, be at least 1.")
    rate, exponent = read("learning_rate", 1e-5), read("PER_alpha", 0.6)
    return builder.build(
        impala.agents.DeepQAgent,
        model_architecture=ModelArchitecture((64, 64), rate, read("dueling", False)),
        gamma=read("gamma", 0.99),
        eps=EpsilonGreedy(read("epsstart", 0.4), 1 / decay_steps, eps_min=read("epsend", 0.01)),
        double=read("double", False),
        priority_exponent=exponent if read("use_PER", False) else 0.0,
        buffer_size=int(read("memoryCapacity", 2000)),
        learning_starts=minimum and int(minimum),
        replay_buffer_samples=int(read("batch_size", 256)),
        updates_per_step=int(read("nbrTrainIteration", 1)),
        target_update_every=round(1 / tau),
    )


def build_PPO_Agent(task: Task, config: Mapping[str, Any], name: str = "PPO") -> Any:
    read = (builder := _Builder(task, config, name)).read
    bodies = read("phi_arch", "MLP"), read("actor_arch", "None"), read("critic_arch", "None")
    kinds = {str(body).upper() for body in bodies}
    if unknown := kinds - {"MLP", "RNN", "CNN", "NONE"}:
        raise UserError(f"An architecture is MLP, RNN, CNN or None, not {unknown.pop()}.")
    network = ModelArchitecture((64, 64), read("learning_rate", 3e-4), activation="tanh")
    return builder.build(
        impala.agents.PPOAgent,
        _PPO_PASSED_THROUGH,
        model_architecture=network,
        gamma=read("discount", 0.99),
        recurrent="RNN" in kinds,
    )
