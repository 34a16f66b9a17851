"""Agents that never learn."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from impala.agents.base import Agent
from impala.agents.stored import AgentType
from impala.errors import UserError
from impala.learner.replay import MaskedObservation
from impala.specs.spaces import Spaces


class RandomModel:
    """Draws each allowed action equally often, or in proportion to `probabilities`."""

    def __init__(
        self, n_actions: int, random: np.random.Generator | None = None, probabilities: Any = 1.0
    ) -> None:
        self.n_actions = n_actions
        self._random = random or np.random.default_rng()
        self._probabilities = np.broadcast_to(probabilities, n_actions)

    def predict(self, allowed: Any = True) -> int:
        probabilities = self._probabilities * allowed
        if not probabilities.any():
            raise UserError("No action that this agent plays is allowed here. Check the mask.")
        return int(self._random.choice(self.n_actions, p=probabilities / probabilities.sum()))


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class RandomAgent(Agent):
    agent_type = AgentType.RANDOM

    @property
    def model(self) -> RandomModel | None:
        return self.algorithm

    def _build(self) -> None:
        self.algorithm = RandomModel(int(self.action_space.n), self._random)

    def _act(self, obs: MaskedObservation, training: bool) -> int:
        return self.algorithm.predict(obs.action_mask[0]) + int(self.action_space.start)


@dataclasses.dataclass(eq=False, repr=False, init=False)
class MixedStrategyAgent(RandomAgent):
    """Plays action `i` with the probability `support_vector[i]`, whatever it sees."""

    agent_type = AgentType.MixedStrategyAgent

    support_vector: Sequence[float] = ()

    def __init__(self, support_vector: Sequence[float], name: str = "", **settings: Any) -> None:
        probabilities = np.asarray(support_vector, float)
        if (probabilities < 0).any() or not np.isclose(probabilities.sum(), 1):
            raise UserError(f"support_vector must be chances that sum to 1, not {support_vector}.")
        self.support_vector = probabilities.tolist()
        if not (settings.get("env_spec") or settings.get("spaces")):
            settings["spaces"] = Spaces(Box(0, 1), Discrete(len(probabilities)), False)
        super().__init__(name=name, **settings)

    def _build(self) -> None:
        if (count := int(self.action_space.n)) != len(self.support_vector):
            raise UserError(f"support_vector needs a chance for each of {count} actions.")
        self.algorithm = RandomModel(count, self._random, self.support_vector)

    def _as_batch(self, state: Any, mask: Any) -> MaskedObservation:
        return MaskedObservation((), self._all_allowed if mask is None else np.array([mask], bool))
