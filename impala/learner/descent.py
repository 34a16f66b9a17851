"""One guarded gradient step: clipped, and left out if it is not finite."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import tensorflow as tf

from impala.config import Config
from impala.learner.objectives.common import Objective
from impala.learner.optimizers import OPTIMIZERS
from impala.learner.replicas import mean_over_replicas
from impala.trajectory import Array

Tensors = dict[str, tf.Tensor]
_Objective = TypeVar("_Objective", bound=Objective)


class Descent:
    """Moves the trainable ones of `weights` by the optimiser that `config` describes."""

    def __init__(self, weights: Mapping[str, tf.Variable], config: Config) -> None:
        self._weights = {name: weight for name, weight in weights.items() if weight.trainable}
        self._limit = config.max_gradient_norm
        self._optimizer = OPTIMIZERS[config.optimizer](self._weights, config)

    def named_state(self) -> dict[str, tf.Variable]:
        return self._optimizer.named_state()

    def step(
        self, evaluate: Callable[[], _Objective], learning_rate: Array, enabled: Array = None
    ) -> tuple[_Objective, Tensors]:
        """Returns the objective and its metrics. Unless `finite` and `enabled`, nothing moves."""
        objective, total_loss, gradients = self._differentiate(evaluate)
        norm = tf.sqrt(2.0 * tf.add_n([tf.nn.l2_loss(g) for g in gradients.values()]))
        finite = tf.math.is_finite(norm + total_loss)
        moves = finite if enabled is None else finite & enabled
        limit = self._limit
        scale = tf.where(moves, 1.0 if limit is None else limit / tf.maximum(norm, limit), 0.0)
        # One pass both clips and, with a scale of zero, wipes out NaN and infinity.
        gradients = {name: tf.math.multiply_no_nan(g, scale) for name, g in gradients.items()}
        self._optimizer.apply(gradients, learning_rate, moves)
        metrics = {"total_loss": total_loss, **objective.losses, **objective.metrics}
        return objective, {**metrics, "gradient_norm": norm, "finite": finite}

    def find_non_finite(self, evaluate: Callable[[], Objective]) -> str:
        """Says where a step on this objective first meets a NaN or an infinity."""
        objective, _, gradients = self._differentiate(evaluate)
        for kind, tensors in (
            ("the weights", self._weights),
            ("the losses", objective.losses),
            ("the gradients of", gradients),
        ):
            names = [name for name, x in tensors.items() if not np.isfinite(x.numpy()).all()]
            if names:
                return f"{kind} {', '.join(names)}"
        return "the gradient's norm"

    def _differentiate(
        self, evaluate: Callable[[], _Objective]
    ) -> tuple[_Objective, tf.Tensor, Tensors]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(self._weights.values()))
            objective = evaluate()
            total_loss = tf.add_n(list(objective.losses.values()))
        # A user's torso may leave a variable unused, and an embedding's gradient arrives sparse.
        gradients = tape.gradient(total_loss, self._weights, unconnected_gradients="zero")
        dense = {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items()}
        return objective, total_loss, mean_over_replicas(dense)
