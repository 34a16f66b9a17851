"""Creates an agent's weights, names them, and stores them as the learner or the actors need."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf

from impala.trajectory import Array

# Above this size a QR decomposition slows start-up, and Gaussian columns are near orthogonal.
_LARGEST_EXACTLY_ORTHOGONAL = 2**16


class Weight(snt.Module):
    """A parameter with two forms: float32 as checkpoints hold it, and as its layer computes.

    The learner stores the first and converts on every read. Actors read far more often than they
    load, so they store the second.
    """

    def __init__(
        self,
        initial: np.ndarray,
        convert: Callable[[tf.Tensor], tf.Tensor],
        for_acting: bool,
        trainable: bool,
    ) -> None:
        super().__init__()
        self._convert = convert
        self._for_acting = for_acting
        self._shape = initial.shape
        self.variable = tf.Variable(self._stored(initial), trainable=trainable and not for_acting)

    @snt.no_name_scope
    def read(self) -> tf.Tensor:
        value = self.variable.value()
        return value if self._for_acting else self._convert(value)

    @snt.no_name_scope
    def load(self, value: Array) -> None:
        self.variable.assign(self._stored(value), read_value=False)

    @snt.no_name_scope
    def _stored(self, value: Array) -> tf.Tensor:
        value = tf.convert_to_tensor(value, tf.float32)
        value.shape.assert_is_compatible_with(self._shape)
        return self._convert(value) if self._for_acting else value


class ForeignWeight(NamedTuple):
    """A variable that a user's module created and reads by itself."""

    variable: tf.Variable

    def load(self, value: Array) -> None:
        self.variable.assign(value, read_value=False)


class WeightStore:
    """Hands out the weights of one agent, drawn from one seed, and keeps them by name."""

    def __init__(self, seed: int, for_acting: bool = False) -> None:
        self.by_name: dict[str, Weight | ForeignWeight] = {}
        self._random = np.random.default_rng(seed)
        self.for_acting = for_acting

    def add(
        self,
        name: str,
        initial: np.ndarray,
        dtype: tf.DType,
        arrange: Callable[[tf.Tensor], tf.Tensor] = lambda value: value,
        trainable: bool = True,
    ) -> Weight:
        """Returns a new weight that reads as `arrange(value)`, cast to `dtype`."""
        if name in self.by_name:
            raise ValueError(f"Two weights are named {name}.")
        self.by_name[name] = weight = Weight(
            initial.astype(np.float32),
            lambda value: tf.cast(arrange(value), dtype),
            self.for_acting,
            trainable,
        )
        return weight

    def variables(self) -> dict[str, tf.Variable]:
        return {name: weight.variable for name, weight in self.by_name.items()}

    def adopt(self, name: str, variable: tf.Variable) -> None:
        self.by_name[name] = ForeignWeight(variable)

    def add_statistic(self, name: str, initial: np.ndarray) -> Weight:
        """Returns a float32 weight that gradients leave alone."""
        return self.add(name, initial, tf.float32, trainable=False)

    def normal(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._random.standard_normal(shape, np.float32)

    def orthogonal(self, shape: tuple[int, ...], gain: float) -> np.ndarray:
        """Returns `gain` times a matrix that is orthogonal between its last axis and the rest."""
        rows, columns = int(np.prod(shape[:-1])), shape[-1]
        if rows * columns > _LARGEST_EXACTLY_ORTHOGONAL:
            return self.normal(shape) * (gain / max(rows, columns) ** 0.5)
        q, r = np.linalg.qr(self.normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))
        return gain * (q if rows >= columns else q.T).reshape(shape)
