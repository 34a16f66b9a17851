"""The base class of agents that have a neural network."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import tensorflow as tf

from impala.agents.base import Agent
from impala.agents.settings import ModelArchitecture
from impala.agents.stored import Arrays
from impala.config.schema import Config
from impala.errors import RunError
from impala.learner.algorithms import build_network, find_algorithm
from impala.networks.architecture import NetworkSettings, choose_torso
from impala.networks.graphs import CompiledOnFirstCall, GraphSettings
from impala.specs.spaces import Spaces

_DEFAULTS = {
    "core": "none",
    "optimizer": "adam",
    "learning_rate_schedule": "constant",
    "reward_clipping": "none",
    "entropy_cost": 0,
    "baseline_cost": 1,
}


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class NetworkAgent(Agent):
    """An agent that trains one of the trainer's algorithms on steps from a single environment."""

    has_networks: ClassVar[bool] = True

    model_architecture: ModelArchitecture = dataclasses.field(default_factory=ModelArchitecture)
    gamma: float = 0.99
    gradient_clip: float | None = None

    def _build_algorithm(self, shares_body: bool = False, **settings: Any) -> None:
        network = self.model_architecture
        config = Config(
            seed=self.seed,
            torso=network.torso,
            stacked_images=network.stacked_images,
            mlp_sizes=network.hidden_layers,
            mlp_activation=network.activation,
            learning_rate=network.learning_rate,
            discounting=self.gamma,
            max_gradient_norm=self.gradient_clip,
            **{**_DEFAULTS, **settings},
        )
        torso = choose_torso(self.observation_space, config.select(NetworkSettings))
        config = config.replace(torso=torso)
        spaces = Spaces(self.observation_space, self.action_space, has_action_mask=True)
        with tf.device(self.device):
            model = build_network(spaces, config, shares_body=shares_body)
            self.algorithm = find_algorithm(config.algorithm)(model, config)
        self._graphs: dict[str, CompiledOnFirstCall] = {}

    def _run(self, method: Callable[..., Any], *nests: Any, any_length: bool = False) -> Any:
        """Calls a method as a compiled graph."""
        if method.__name__ not in self._graphs:
            settings = self.algorithm.config.select(GraphSettings)
            self._graphs[method.__name__] = CompiledOnFirstCall(method, settings, any_length)
        with tf.device(self.device):
            return self._graphs[method.__name__](*nests)

    def _require_finite(self, metrics: Mapping[str, Any]) -> None:
        if not metrics["finite"]:
            raise RunError(
                f"{self.name} has met a NaN or an infinity, and keeps its last weights. Check the "
                "rewards, or lower the learning rate."
            )

    def _release(self) -> None:
        self._graphs = {}

    def _state(self) -> dict[str, Mapping[str, Any]]:
        return {"weights": self.model.named_weights(), "learner": self.algorithm.named_state()}

    def _restore(self, group: str, arrays: Arrays) -> None:
        for name, variable in self._state()[group].items():
            variable.assign(arrays[name])
