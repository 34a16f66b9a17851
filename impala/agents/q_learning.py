"""One-step Q-learning on a table or on features (Watkins 1989). No TensorFlow."""

import numpy as np


class TabularQ:
    def __init__(self, states: int, actions: int, learning_rate: float) -> None:
        self.Q_table = np.zeros((states, actions))
        self.learning_rate = learning_rate

    def values(self, state: int) -> np.ndarray:
        return self.Q_table[state]

    def update(self, state: int, action: int, target: float, chance: float = 1.0) -> None:
        """An action of this `chance` is updated 1 / chance times (Abdallah and Kaisers 2016)."""
        kept = (1 - self.learning_rate) ** (1 / max(chance, 1e-12))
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
