"""An action space as a network sees it: outputs to a distribution, and draws to actions."""

import itertools
import math
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from impala.networks.architecture import flat_size
from impala.networks.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Gaussian,
    Joint,
    MultiCategorical,
    SquashedGaussian,
)
from impala.networks.encoder import flatten
from impala.networks.layers import WeightStore
from impala.specs.spaces import Part, choice_counts, map_parts, parts_of
from impala.specs.trajectory import Nest


class Actions:
    """Draws count choices from 0, and put a Box's finite bounds at -1 and 1.

    Args:
        log_deviation: Where that of a Box's Gaussian starts. None gives its noise a length of 1.
        squashed: The space is one Box, whose Gaussian passes through a tanh.

    Attributes:
        size: The width of an encoded action.
        num_outputs: Those that the policy's head needs.
    """

    def __init__(
        self,
        store: WeightStore,
        space: gymnasium.Space,
        log_deviation: float | None = None,
        squashed: bool = False,
    ) -> None:
        self.space, self._squashed = space, squashed
        self._parts = parts_of(space)
        self._sizes = [flat_size(part.space) for part in self._parts]
        self.size = sum(self._sizes)
        self.num_outputs = self.size * (2 if squashed else 1)
        if log_deviation is None:
            log_deviation = -0.5 * math.log(self.size)
        self._log_deviations = {
            part.path: store.add(
                part.name("log_deviation"),
                np.full(math.prod(part.space.shape), log_deviation),
                tf.float32,
            )
            for part in self._parts
            if isinstance(part.space, spaces.Box) and not squashed
        }

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor) -> Distribution:
        """Reads the head's outputs. `mask` has a flag for each option of each choice, or none."""
        if self._squashed:
            return SquashedGaussian(outputs, self._parts[0].space.shape)
        if len(self._parts) == 1 and not self._parts[0].path:
            return self._distribution(self._parts[0], outputs, mask)
        widths = [sum(choice_counts(part.space)) for part in self._parts]
        masks = tf.split(mask, widths, -1) if mask.shape[-1] else itertools.repeat(mask)
        pieces = zip(self._parts, tf.split(outputs, self._sizes, -1), masks, strict=False)
        return Joint(draw_specs(self.space), [self._distribution(*piece) for piece in pieces])

    def overshoot(self, outputs: tf.Tensor) -> tf.Tensor | None:
        """Returns the squared distance of Box means from their bounds, or None without a Box."""
        if self._squashed:
            return None
        distances = []
        for part, means in zip(self._parts, tf.split(outputs, self._sizes, -1), strict=True):
            if isinstance(part.space, spaces.Box):
                centre, radius = _centre_and_radius(part.space)
                low, high = (
                    ((bound.astype(float).clip(-1e30, 1e30) - centre) / np.where(radius, radius, 1))
                    .astype(np.float32)
                    .ravel()
                    for bound in (part.space.low, part.space.high)
                )
                beyond = tf.nn.relu(means - high) + tf.nn.relu(low - means)
                distances.append(tf.reduce_sum(tf.square(beyond), -1))
        return tf.add_n(distances) if distances else None

    def for_environment(self, draw: Nest) -> Nest:
        """Returns a batch of draws as members of the space."""
        return map_parts(lambda part: _as_member(part.pick(draw), part.space), self.space)

    def encode(self, action: Nest, dtype: tf.DType) -> list[tf.Tensor]:
        """Returns [N, ...] features for members of the space."""
        features = []
        for part in self._parts:
            values = part.pick(action)
            if isinstance(part.space, spaces.Box):
                centre, radius = _centre_and_radius(part.space)
                values = tf.math.divide_no_nan(tf.cast(values, tf.float32) - centre, radius)
            features.append(flatten(values, part.space, 1.0, dtype))
        return features

    def _distribution(self, part: Part, outputs: tf.Tensor, mask: tf.Tensor) -> Distribution:
        space = part.space
        if isinstance(space, spaces.Discrete):
            return Categorical(outputs, mask)
        if isinstance(space, spaces.MultiDiscrete):
            return MultiCategorical(outputs, mask, choice_counts(space), space.shape)
        if isinstance(space, spaces.MultiBinary):
            return Bernoulli(outputs, space.shape)
        return Gaussian(outputs, self._log_deviations[part.path].read(), space.shape)


def draw_specs(space: gymnasium.Space) -> Nest:
    """Returns the shape and dtype of one draw from a distribution over `space`."""

    def spec(part: Part) -> tf.TensorSpec:
        is_box = isinstance(part.space, spaces.Box)
        return tf.TensorSpec(part.space.shape, tf.float32 if is_box else tf.int32)

    return map_parts(spec, space)


def _as_member(draw: tf.Tensor, space: Any) -> tf.Tensor:
    if not isinstance(space, spaces.Box):
        member, start = tf.cast(draw, space.dtype), getattr(space, "start", 0)
        return member + start if np.any(start) else member
    centre, radius = _centre_and_radius(space)
    # Weights that are about to be found diverged must not reach a simulator as NaN.
    values = centre + radius * tf.where(tf.math.is_finite(draw), draw, 0.0)
    values = tf.cast(values if space.dtype.kind == "f" else tf.round(values), tf.float64)
    # Clipped in float64, which holds the bounds of every narrower dtype exactly.
    clipped = tf.clip_by_value(values, space.low.astype(float), space.high.astype(float))
    return tf.cast(clipped, space.dtype)


def _centre_and_radius(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """An axis that lacks a bound keeps its own units, and starts inside the bound that it has."""
    low, high = space.low.astype(float), space.high.astype(float)
    # The largest float32 is a common way to write "no bound".
    bounded = (low > -1e30) & (high < 1e30)
    bounded &= (space.dtype.kind == "f") | (high - low < 2**31 - 1)  # So are an int's limits.
    centre = np.where(bounded, np.clip(low, -1e30, 1e30) / 2 + np.clip(high, -1e30, 1e30) / 2, 0)
    centre = np.where(bounded, centre, np.clip(0, low + 1, high - 1))
    radius = np.where(bounded, high - centre, 1)
    return centre.astype(np.float32), radius.astype(np.float32)
