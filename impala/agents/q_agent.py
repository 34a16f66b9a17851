"""What the Q-learning agents share."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from impala.agents.base import Agent, Experience
from impala.agents.exploration import EpsilonGreedy
from impala.learner.replay import MaskedObservation, Transition


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class QAgent(Agent):
    """`final_reward` replaces the target of a step that ends its episode before any time limit."""

    eps: EpsilonGreedy = dataclasses.field(default_factory=EpsilonGreedy)
    gamma: float = 0.99
    final_reward: float | None = None

    def _act(self, seen: MaskedObservation, training: bool) -> int:
        def among(candidates: np.ndarray) -> int:
            indices = candidates.nonzero()[0]
            return int(indices[self._random.integers(len(indices))])

        def best() -> int:
            values = self._allowed_values(seen)
            return among(values == values.max())

        index = self.eps.select(best, lambda: among(seen.action_mask[0]), training, self._random)
        return index + int(self.action_space.start)

    def _allowed_values(self, seen: MaskedObservation) -> np.ndarray:
        return np.where(seen.action_mask[0], self._values(seen), -np.inf)

    def _values(self, seen: MaskedObservation) -> np.ndarray:
        raise NotImplementedError

    def _as_transition(self, experience: Experience) -> Transition:
        ends = experience.terminated
        reward = self.final_reward if ends and self.final_reward is not None else experience.reward
        action = np.array([experience.action - self.action_space.start], np.int32)
        rewards, discounts = np.array([[reward], [0 if ends else self.gamma]], np.float32)
        return Transition(experience.before, action, rewards, discounts, experience.after)

    def _facts(self) -> dict[str, Any]:
        return {"epsilon": self.eps.eps_current, "training_actions": self.eps.steps}

    def _restore_facts(self, facts: Mapping[str, Any]) -> None:
        self.eps.eps_current, self.eps.steps = facts["epsilon"], facts["training_actions"]
