"""The base of all Q-learning agents, and the tabular and linear ones. No TensorFlow."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tree
from gymnasium.spaces import Box, Discrete

from impala.agents.base import Agent, Experience
from impala.agents.settings import EpsilonGreedy, as_function
from impala.agents.stored import AgentType
from impala.errors import RunError, UserError
from impala.learner.replay import MaskedObservation, Transition


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class QAgent(Agent):
    """An agent that acts epsilon-greedily on action values.

    `final_reward` replaces the reward of a step that ends its episode before any time limit.
    """

    eps: EpsilonGreedy = dataclasses.field(default_factory=EpsilonGreedy)
    gamma: float = 0.99
    final_reward: float | None = None

    def _act(self, obs: MaskedObservation, training: bool) -> int:
        def among(candidates: np.ndarray) -> int:
            indices = candidates.nonzero()[0]
            return int(indices[self._random.integers(len(indices))])

        def best() -> int:
            values = self._allowed_values(obs)
            return among(values == values.max())

        index = self.eps.select(best, lambda: among(obs.action_mask[0]), training, self._random)
        return index + int(self.action_space.start)

    def _allowed_values(self, obs: MaskedObservation) -> np.ndarray:
        return np.where(obs.action_mask[0], self._values(obs), -np.inf)

    def _values(self, obs: MaskedObservation) -> np.ndarray:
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


class TabularQ:
    """A table of action values, with the one-step update of Watkins (1989)."""

    def __init__(self, states: int, actions: int, learning_rate: float) -> None:
        self.Q_table = np.zeros((states, actions))
        self.learning_rate = learning_rate

    def values(self, state: int) -> np.ndarray:
        return self.Q_table[state]

    def update(self, state: int, action: int, target: float, probability: float = 1.0) -> None:
        """Repeats the update 1 / `probability` times (Abdallah and Kaisers 2016)."""
        kept = (1 - self.learning_rate) ** (1 / max(probability, 1e-12))
        self.Q_table[state, action] += (1 - kept) * (target - self.Q_table[state, action])


class LinearQ:
    """`model` is [actions, features + 1]: a linear model for each action, with its bias last."""

    def __init__(self, features: int, actions: int, learning_rate: float) -> None:
        self.model = np.zeros((actions, features + 1))
        self.learning_rate = learning_rate

    def values(self, features: np.ndarray) -> np.ndarray:
        return self.model[:, :-1] @ features + self.model[:, -1]

    def update(self, features: np.ndarray, action: int, target: float) -> None:
        step = self.learning_rate * (target - self.values(features)[action])
        self.model[action, :-1] += step * features
        self.model[action, -1] += step


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _ShallowQAgent(QAgent):
    """A Q-learning agent with no network and no replay: it learns from each step once."""

    def update_model(self) -> None:
        if (step := getattr(self, "_latest", None)) is None:
            return
        target = float(step.reward[0])
        if step.discount[0]:
            target += self.gamma * self._allowed_values(step.after).max()
        if not np.isfinite(target):
            raise RunError(f"{self.name} has met a target of {target}. Lower its learning_rate.")
        self._update(step.before, int(step.action[0]), target)

    def _learn(self, experience: Experience) -> None:
        self._latest: Transition = self._as_transition(experience)
        self.update_model()

    def _values(self, obs: MaskedObservation) -> np.ndarray:
        return self.algorithm.values(self._model_input(obs))

    def _update(self, obs: MaskedObservation, action: int, target: float) -> None:
        self.algorithm.update(self._model_input(obs), action, target)

    def _model_input(self, obs: MaskedObservation) -> Any:
        raise NotImplementedError


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class TabularQAgent(_ShallowQAgent):
    """Q-learning on a table with a row for each observation.

    Observations are Discrete, or `hash_function` maps them to numbers below `state_space_size`.
    With `repeated_update`, it explores by a softmax at `temperature` in place of `eps`.
    """

    agent_type = AgentType.TQL

    learning_rate: float = 0.9
    repeated_update: bool = False
    temperature: float = 1.0
    hash_function: Callable[[Any], int] | str | None = None
    state_space_size: int | None = None

    def _build(self) -> None:
        if self.hash_function and self.state_space_size:
            states = self.state_space_size
        elif isinstance(self.observation_space, Discrete) and not self.hash_function:
            states = int(self.observation_space.n)
        else:
            raise UserError(
                f"A table cannot list {self.observation_space}. Pass hash_function and "
                "state_space_size, or use LinearQAgent."
            )
        if not (0 < self.learning_rate <= 1 and self.temperature > 0):
            raise UserError("learning_rate must lie in (0, 1], and temperature above 0.")
        given = self.hash_function
        self._hash = as_function(given, "hash_function") if given else None
        self.algorithm = TabularQ(states, int(self.action_space.n), self.learning_rate)

    def _act(self, obs: MaskedObservation, training: bool) -> int:
        if not (training and self.repeated_update):
            return super()._act(obs, training)
        index = self._random.choice(self.action_space.n, p=self._probabilities(obs))
        return int(index + self.action_space.start)

    def _update(self, obs: MaskedObservation, action: int, target: float) -> None:
        probability = self._probabilities(obs)[action] if self.repeated_update else 1.0
        self.algorithm.update(self._model_input(obs), action, target, probability)

    def _probabilities(self, obs: MaskedObservation) -> np.ndarray:
        values = self._allowed_values(obs)
        weights = np.exp((values - values.max()) / self.temperature)
        return weights / weights.sum()

    def _model_input(self, obs: MaskedObservation) -> int:
        state = tree.map_structure(lambda part: part[0], obs.observation)
        return self._hash(state) if self._hash else int(state - self.observation_space.start)

    def _state(self) -> dict[str, Mapping[str, Any]]:
        return {"weights": {"table": self.algorithm.Q_table}}


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LinearQAgent(_ShallowQAgent):
    """Q-learning with a linear model on random Fourier features (Rahimi and Recht 2007).

    The observation is divided by `observation_scale` and clamped to [-1, 1]. For each of
    `rbf_gammas`, `features_per_gamma` features approximate the kernel exp(-gamma * distance²).
    """

    agent_type = AgentType.LINEAR_Q

    learning_rate: float = 0.01
    rbf_gammas: Sequence[float] = (100, 1, 0.02)
    features_per_gamma: int = 60
    observation_scale: Sequence[float] | float = 1.0

    def _build(self) -> None:
        if not isinstance(self.observation_space, Box):
            raise UserError(f"LinearQAgent reads a Box, not {self.observation_space}.")
        size, random = self.observation_space.low.size, np.random.default_rng(self.seed)
        deviations = np.sqrt(2 * np.repeat(self.rbf_gammas, self.features_per_gamma))
        self._frequencies = deviations * random.standard_normal((size, len(deviations)))
        self._phases = random.uniform(0, 2 * np.pi, len(deviations))
        self.algorithm = LinearQ(len(deviations), int(self.action_space.n), self.learning_rate)

    def _model_input(self, obs: MaskedObservation) -> np.ndarray:
        inputs = (obs.observation.ravel() / self.observation_scale).clip(-1, 1)
        amplitude = np.sqrt(2 / self.features_per_gamma)
        return amplitude * np.cos(inputs @ self._frequencies + self._phases)

    def _state(self) -> dict[str, Mapping[str, Any]]:
        features = {"frequencies": self._frequencies, "phases": self._phases}
        return {"weights": {**features, "model": self.algorithm.model}}
