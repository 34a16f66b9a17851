"""Random Fourier features (Rahimi and Recht 2007), for a linear model. No TensorFlow."""

from collections.abc import Sequence

import numpy as np


class FourierFeatures:
    """For each of `gammas`, `size` features whose products approach exp(-gamma * distance²)."""

    def __init__(
        self, inputs: int, gammas: Sequence[float], size: int, random: np.random.Generator
    ) -> None:
        deviations = np.sqrt(2 * np.repeat(gammas, size))
        self.frequencies = deviations * random.standard_normal((inputs, len(deviations)))
        self.phases = random.uniform(0, 2 * np.pi, len(deviations))
        self._scale = np.sqrt(2 / size)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self._scale * np.cos(values @ self.frequencies + self.phases)
