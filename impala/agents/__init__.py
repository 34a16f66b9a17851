"""Agents that play one episode at a time, in this process. Each name loads when first used."""

import importlib
from typing import Any

_NAMES = {
    "base": ["Agent"],
    "builders": ["build_DQN_Agent", "build_PPO_Agent", "build_TabularQ_Agent"],
    "cycle_runner": ["MultiAgentCycleEnvRunner"],
    "cycle_task": ["PettingZooTask"],
    "data_logger": ["TensorboardLogger"],
    "deep_q": ["DeepQAgent"],
    "devices": ["VirtualGPU"],
    "experiment": ["AgentExperiment"],
    "exploration": ["EpsilonGreedy"],
    "fixed": ["MixedStrategyAgent", "RandomAgent", "RandomModel"],
    "history": ["EpisodeReport", "TrainingHistory"],
    "hook": ["AgentHook", "load_population_from_path"],
    "iql": ["IQLAgents"],
    "maddpg": ["MADDPGAgent"],
    "parts": ["ModelArchitecture"],
    "policy_gradient": ["ActorCriticAgent", "ReinforceAgent"],
    "ppo": ["PPOAgent"],
    "presets": ["CartPoleConfig", "MountainCarConfig", "PongConfig"],
    "schemes": [
        "DeltaDistributionalSelfPlay",
        "DeltaLimitDistributionalSelfPlay",
        "NaiveSelfPlay",
        "PSRONashResponse",
    ],
    "self_play": ["self_play_training"],
    "shallow_q": ["LinearQAgent", "TabularQAgent"],
    "stored": ["AgentType"],
    "task": ["generate_task"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
_WITH_NETWORKS = ("data_logger", "deep_q", "iql", "maddpg", "policy_gradient", "ppo")

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULE_OF[name] in _WITH_NETWORKS:
        importlib.import_module(f"{__name__}.devices").import_tensorflow()
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
