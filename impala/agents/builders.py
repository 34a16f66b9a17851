"""Builds agents for a task from Regym's dictionaries of settings."""

from collections.abc import Mapping
from typing import Any

from impala.agents.devices import import_tensorflow
from impala.agents.q_learning import TabularQAgent
from impala.agents.settings import EpsilonGreedy, ModelArchitecture
from impala.agents.task import Task
from impala.environments.level_checks import require_known_keys
from impala.errors import UserError

_TABULAR = {
    "learning_rate": 0.9,
    "discount_factor": 0.99,
    "epsilon_greedy": 0.1,
    "use_repeated_update_q_learning": False,
    "temperature": 1.0,
}
_DQN = {
    "learning_rate": 1e-5,
    "gamma": 0.99,
    "epsstart": 0.4,
    "epsend": 0.01,
    "epsdecay": 5000,
    "double": False,
    "dueling": False,
    "use_PER": False,
    "PER_alpha": 0.6,
    "memoryCapacity": 2000,
    "min_memory": None,
    "batch_size": 256,
    "nbrTrainIteration": 1,
    "tau": 0.01,
}
_PPO = {
    "learning_rate": 3e-4,
    "discount": 0.99,
    "phi_arch": "MLP",
    "actor_arch": "None",
    "critic_arch": "None",
}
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


def build_TabularQ_Agent(task: Task, config: Mapping[str, Any], name: str = "TQL") -> Any:
    own, shared = _split_config(task, config, name, _TABULAR)
    return TabularQAgent(
        learning_rate=own["learning_rate"],
        gamma=own["discount_factor"],
        eps=EpsilonGreedy(own["epsilon_greedy"], decay=0, eps_min=0),
        repeated_update=own["use_repeated_update_q_learning"],
        temperature=own["temperature"],
        hash_function=task.hash_function,
        state_space_size=task.state_space_size,
        **shared,
    )


def build_DQN_Agent(task: Task, config: Mapping[str, Any], name: str = "DQN") -> Any:
    import_tensorflow()
    from impala.agents.deep_q import DeepQAgent

    own, shared = _split_config(task, config, name, _DQN)
    if not (0 < own["tau"] <= 1 and own["epsdecay"] >= 1):
        raise UserError("tau must lie in (0, 1], and epsdecay, a number of steps, be at least 1.")
    return DeepQAgent(
        model_architecture=ModelArchitecture((64, 64), own["learning_rate"], own["dueling"]),
        gamma=own["gamma"],
        eps=EpsilonGreedy(own["epsstart"], 1 / own["epsdecay"], eps_min=own["epsend"]),
        double=own["double"],
        priority_exponent=own["PER_alpha"] if own["use_PER"] else 0.0,
        buffer_size=int(own["memoryCapacity"]),
        learning_starts=own["min_memory"] and int(own["min_memory"]),
        replay_buffer_samples=int(own["batch_size"]),
        updates_per_step=int(own["nbrTrainIteration"]),
        target_update_every=round(1 / own["tau"]),
        **shared,
    )


def build_PPO_Agent(task: Task, config: Mapping[str, Any], name: str = "PPO") -> Any:
    import_tensorflow()
    from impala.agents.policy_gradient import PPOAgent

    own, shared = _split_config(task, config, name, _PPO, _PPO_PASSED_THROUGH)
    bodies = {str(own[key]).upper() for key in ("phi_arch", "actor_arch", "critic_arch")}
    if unknown := bodies - {"MLP", "RNN", "CNN", "NONE"}:
        raise UserError(f"An architecture is MLP, RNN, CNN or None, not {unknown.pop()}.")
    return PPOAgent(
        model_architecture=ModelArchitecture((64, 64), own["learning_rate"], activation="tanh"),
        gamma=own["discount"],
        recurrent="RNN" in bodies,
        **shared,
    )


def _split_config(
    task: Task,
    config: Mapping[str, Any],
    name: str,
    defaults: Mapping[str, Any],
    passed_through: tuple[str, ...] = (),
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the settings to translate, and those that the agent takes as they are."""
    passed_through += ("use_cuda", "seed")
    require_known_keys(config, [*defaults, *passed_through], f"The config of {name}")
    shared = {"name": name, "spaces": task.spaces, "use_cuda": False}
    return {**defaults, **config}, shared | {
        key: config[key] for key in passed_through if key in config
    }
