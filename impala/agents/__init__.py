"""Agents that play one episode at a time, in this process. Each name loads when first used."""

import importlib
from typing import Any

from impala.agents.devices import import_tensorflow

_NAMES = {
    "base": ["Agent", "MixedStrategyAgent", "RandomAgent", "RandomModel"],
    "builders": ["build_DQN_Agent", "build_PPO_Agent", "build_TabularQ_Agent"],
    "cycle_runner": ["MultiAgentCycleEnvRunner", "PettingZooTask", "TensorboardLogger"],
    "devices": ["VirtualGPU"],
    "experiment": ["AgentExperiment"],
    "network_agents": ["ActorCriticAgent", "DeepQAgent", "PPOAgent", "ReinforceAgent"],
    "presets": ["CartPoleConfig", "MountainCarConfig", "PongConfig"],
    "q_learning": ["LinearQAgent", "TabularQAgent"],
    "self_play": [
        "DeltaDistributionalSelfPlay",
        "DeltaLimitDistributionalSelfPlay",
        "NaiveSelfPlay",
        "PSRONashResponse",
        "self_play_training",
    ],
    "settings": ["EpisodeReport", "EpsilonGreedy", "ModelArchitecture", "TrainingHistory"],
    "stored": ["AgentHook", "AgentType", "load_population_from_path"],
    "task": ["generate_task"],
    "teams": ["IQLAgents", "MADDPGAgent"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULE_OF[name] in ("network_agents", "teams"):
        import_tensorflow()  # Its threads are configured before its first import.
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
