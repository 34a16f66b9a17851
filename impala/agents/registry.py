"""Finds each public name of the package, and imports TensorFlow only for those that need it."""

import importlib
from typing import Any

from impala.agents.devices import import_tensorflow

_NAMES = {
    "base": ["Agent"],
    "builders": ["build_DQN_Agent", "build_PPO_Agent", "build_TabularQ_Agent"],
    "cycle_runner": ["MultiAgentCycleEnvRunner", "PettingZooTask", "TensorboardLogger"],
    "deep_q": ["DeepQAgent"],
    "devices": ["VirtualGPU"],
    "experiment": ["AgentExperiment"],
    "fixed": ["MixedStrategyAgent", "RandomAgent", "RandomModel"],
    "history": ["EpisodeReport", "TrainingHistory"],
    "hook": ["AgentHook", "load_population_from_path"],
    "iql": ["IQLAgents"],
    "maddpg": ["MADDPGAgent"],
    "policy_gradient": ["ActorCriticAgent", "PPOAgent", "ReinforceAgent"],
    "presets": ["CartPoleConfig", "MountainCarConfig", "PongConfig"],
    "q_learning": ["LinearQAgent", "TabularQAgent"],
    "self_play": [
        "DeltaDistributionalSelfPlay",
        "DeltaLimitDistributionalSelfPlay",
        "NaiveSelfPlay",
        "PSRONashResponse",
        "self_play_training",
    ],
    "settings": ["EpsilonGreedy", "ModelArchitecture"],
    "stored": ["AgentType"],
    "task": ["generate_task"],
}
MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
_NEED_TENSORFLOW = ("deep_q", "iql", "maddpg", "policy_gradient")


def find(name: str) -> Any:
    """Returns the public class or function of this name, or None if there is none."""
    if name not in MODULE_OF:
        return None
    if MODULE_OF[name] in _NEED_TENSORFLOW:
        import_tensorflow()
    return getattr(importlib.import_module(f"impala.agents.{MODULE_OF[name]}"), name)
