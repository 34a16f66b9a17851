"""Action noise that is correlated in time, so that a new policy strays further from its start.

Independent draws mostly cancel in a system with inertia. Here each step's noise keeps its own
distribution, and the learner treats it as independent (Hollenstein et al. 2024, "Colored Noise in
PPO"). That biases the gradient, and tests do not play so, so the correlation fades.
"""

import gymnasium
import tensorflow as tf

from impala.networks.actions import draw_specs
from impala.networks.distributions import Distribution
from impala.specs.trajectory import Nest

_FADING_UPDATES = 100


def initial_noise(space: gymnasium.Space, num_rows: int) -> list[tf.Tensor]:
    """Returns [num_rows, ...] zeros for each Box in an action."""
    specs = tf.nest.flatten(draw_specs(space))
    return [tf.zeros([num_rows, *spec.shape]) for spec in specs if spec.dtype.is_floating]


def faded(correlation: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
    return correlation * tf.nn.relu(1 - tf.cast(updates, tf.float32) / _FADING_UPDATES)


def correlated_draw(
    policy: Distribution, seed: tf.Tensor, last_noise: list[tf.Tensor], correlation: tf.Tensor
) -> tuple[Nest, list[tf.Tensor]]:
    """Returns [B] draws and the noise in their Boxes. `correlation` with the last is [B] too."""
    sample = policy.sample(seed)
    draws, noise, earlier = tf.nest.flatten(sample), [], iter(last_noise)
    for index, mean in enumerate(tf.nest.flatten(policy.mode())):
        if mean.dtype.is_floating:
            kept = tf.reshape(correlation, [-1] + [1] * (mean.shape.rank - 1))
            fresh = tf.sqrt(1 - tf.square(kept)) * (draws[index] - mean)
            noise.append(tf.math.multiply_no_nan(next(earlier), kept) + fresh)
            draws[index] = mean + noise[-1]
    return tf.nest.pack_sequence_as(sample, draws), noise
