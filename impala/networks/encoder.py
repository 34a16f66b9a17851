"""Turns each part of an observation into feature vectors."""

import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from impala.networks.architecture import (
    ImageShape,
    NetworkSettings,
    convolved_shape,
    flat_size,
    image_shape,
    input_scale,
    is_custom,
    is_table,
)
from impala.networks.instruction import InstructionEncoder, word_ids
from impala.networks.layers import WeightStore
from impala.networks.torsos import CustomTorso, ImageTorso
from impala.specs.spaces import Part, choice_counts, map_parts, parts_of
from impala.specs.trajectory import Array, Nest

# In standard deviations. A value that has never varied would otherwise be unbounded when it does.
CLIP = 5.0
_ROUNDING = 1e-6  # Of a mean. A deviation below this is float32's own.
_VALUES_WORTH_FUSING = 2**22


class Normalizer(snt.Module):
    """Its statistics are weights that no gradient moves, so they travel wherever weights do.

    Args:
        grid: If given, all cells of a channel share their statistics. Otherwise the same object
            would look different in each cell, and a convolution could not share what it learns.
    """

    def __init__(
        self,
        store: WeightStore,
        name: str,
        space: spaces.Box,
        dtype: tf.DType,
        epsilon: float,
        grid: ImageShape | None = None,
    ) -> None:
        super().__init__()
        self._epsilon, self._grid = epsilon, grid
        self._size = size = math.prod(space.shape)
        self._dtype = dtype
        self._count = store.add_statistic(f"{name}/count", np.zeros(()))
        self._mean = store.add_statistic(f"{name}/mean", np.zeros(size))
        self._variance = store.add_statistic(f"{name}/variance", np.ones(size))

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        """Returns `values` standardised, in the same shape."""
        scale = tf.math.rsqrt(self._variance.read() + self._epsilon)
        is_large = (values.shape.num_elements() or 0) >= _VALUES_WORTH_FUSING
        standardise = _fused_standardised if is_large else _standardised
        flat = standardise(
            tf.reshape(values, [-1, self._size]), self._mean.read(), scale, self._dtype
        )
        return tf.reshape(flat, [size or -1 for size in values.shape])

    def observe(self, values: tf.Tensor, enabled: Array) -> None:
        """Merges in the rows that are `enabled`, all or one by one (Chan et al. 1979)."""
        flat = tf.cast(tf.reshape(values, [-1, self._size]), tf.float32)
        count, mean, variance = self._count.read(), self._mean.read(), self._variance.read()
        counted = tf.reshape(tf.cast(enabled, tf.float32), [-1, 1]) + tf.zeros_like(flat[:, :1])
        added = tf.reduce_sum(counted)
        enabled, share = added > 0, added / (count + added)
        batch_mean, batch_variance = tf.nn.weighted_moments(flat, [0], counted)
        if self._grid:
            of_channel = _mean_over_cells(batch_mean, self._grid)
            batch_variance += tf.square(batch_mean - of_channel)
            batch_mean, batch_variance = of_channel, _mean_over_cells(batch_variance, self._grid)
        batch_variance = tf.maximum(batch_variance, tf.square(_ROUNDING * batch_mean))
        shift = batch_mean - mean
        merged = (1 - share) * (variance + share * tf.square(shift)) + share * batch_variance
        self._count.load(tf.where(enabled, count + added, count))
        self._mean.load(tf.where(enabled, mean + share * shift, mean))
        self._variance.load(tf.where(enabled, merged, variance))


def _standardised(flat: tf.Tensor, mean: tf.Tensor, scale: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    flat = tf.nn.bias_add(tf.cast(flat, tf.float32), -mean) * scale
    return tf.cast(tf.clip_by_value(flat, -CLIP, CLIP), dtype)


# Op by op, a learner's images pass through memory six times, which costs as much as a small torso.
_fused_standardised = tf.function(_standardised, jit_compile=True, autograph=False)


def _mean_over_cells(values: tf.Tensor, grid: ImageShape) -> tf.Tensor:
    """Gives each value of a flattened grid the mean of its channel."""
    outer = grid.channels if grid.channels_first else grid.frames
    cells = tf.reshape(values, [outer, grid.height * grid.width, -1])
    return tf.reshape(tf.broadcast_to(tf.reduce_mean(cells, 1, keepdims=True), cells.shape), [-1])


class Features(NamedTuple):
    """Lists of [N, size] tensors in the compute dtype, one for each part of that kind."""

    images: list[tf.Tensor]  # after the convolutional torso
    vectors: list[tf.Tensor]  # flattened or one-hot; no layer has read them yet
    instructions: list[tf.Tensor]


class Encoder(snt.Module):
    """Gives every image a torso and every text an LSTM of its own, and flattens the rest.

    A user's torso takes the place of all that.
    """

    def __init__(
        self,
        store: WeightStore,
        space: gymnasium.Space,
        torso: str,
        settings: NetworkSettings,
        dtype: tf.DType,
        for_xla: bool = False,
    ) -> None:
        super().__init__()
        self._space = space
        self._dtype = dtype
        self._settings = settings
        self._normalizers = {
            part.name("normalizer"): Normalizer(
                store,
                part.name("normalizer"),
                part.space,
                dtype,
                settings.normalizer_epsilon,
                convolved_shape(torso, part.space, settings)
                if torso == "grid" and not is_table(part.space)
                else None,
            )
            for part in parts_of(space)
            if settings.normalize_observations and isinstance(part.space, spaces.Box)
        }
        self._torsos, self._instructions = [], []
        images, vectors, texts = [], [], []
        for part in [] if is_custom(torso) else parts_of(space):
            if isinstance(part.space, spaces.Text):
                texts.append(part)
                self._instructions.append(
                    InstructionEncoder(store, part.name("instruction"), for_xla)
                )
            elif shape := convolved_shape(torso, part.space, settings):
                images.append(part)
                name, scale, rank = part.name("torso"), self._scale(part), len(part.space.shape)
                self._torsos.append(
                    ImageTorso(
                        store,
                        name,
                        torso,
                        shape,
                        rank,
                        scale,
                        dtype,
                        for_xla and settings.deterministic,
                    )
                )
            else:
                vectors.append(part)
        self._images, self._vectors, self._texts = images, vectors, texts
        self.image_size = sum(torso.output_size for torso in self._torsos)
        self.vector_size = sum(flat_size(part.space) for part in vectors)
        self.instruction_size = InstructionEncoder.output_size * len(texts)
        self._custom = None
        if is_custom(torso):
            example = self._for_custom(prepare(zeros(space, batch_size=3), space))
            self._custom = CustomTorso(store, torso, example, settings.seed)
            self.image_size = self._custom.output_size

    def __call__(self, observation: Nest) -> Features:
        """Reads a prepared observation. Its leading axes, [B] or [T, B], become one."""
        if self._custom:
            features = self._custom(self._for_custom(observation))
            return Features([tf.cast(features, self._dtype)], [], [])
        images = [
            torso(self._read(part, observation))
            for part, torso in zip(self._images, self._torsos, strict=True)
        ]
        vectors = [
            flatten(self._read(part, observation), part.space, self._scale(part), self._dtype)
            for part in self._vectors
        ]
        instructions = []
        for part, encoder in zip(self._texts, self._instructions, strict=True):
            ids = part.pick(observation)
            instructions.append(tf.cast(encoder(tf.reshape(ids, [-1, ids.shape[-1]])), self._dtype))
        return Features(images, vectors, instructions)

    def observe(self, observation: Nest, enabled: tf.Tensor) -> None:
        """Adds a [T + 1, B] observation to the statistics, where a scalar or [T + 1, B] says."""
        for part in parts_of(self._space):
            if normalizer := self._normalizer(part):
                values = part.pick(observation)
                # An unroll's frames are much alike and costly to sum, so one stands for them all.
                is_image = image_shape(part.space, self._settings.stacked_images)
                rows = -1 if is_image else slice(1, None)
                normalizer.observe(
                    values[rows],
                    enabled[rows] if tf.convert_to_tensor(enabled).shape.rank else enabled,
                )

    def _for_custom(self, observation: Nest) -> Nest:
        def read(part: Part) -> tf.Tensor:
            values = self._read(part, observation)
            shape = values.shape[-1:] if isinstance(part.space, spaces.Text) else part.space.shape
            values = tf.reshape(values, [-1, *shape])
            is_box = isinstance(part.space, spaces.Box)
            return tf.cast(values, tf.float32) * self._scale(part) if is_box else values

        return map_parts(read, self._space)

    def _normalizer(self, part: Part) -> Normalizer | None:
        return self._normalizers.get(part.name("normalizer"))

    def _read(self, part: Part, observation: Nest) -> tf.Tensor:
        values = tf.convert_to_tensor(part.pick(observation))
        normalizer = self._normalizer(part)
        return normalizer(values) if normalizer else values

    def _scale(self, part: Part) -> float:
        return 1.0 if self._normalizer(part) else input_scale(part.space, self._settings)


def prepare(observation: Nest, space: gymnasium.Space) -> Nest:
    """Returns the observation with word ids in place of its strings."""

    def read(part: Part) -> tf.Tensor:
        values = part.pick(observation)
        if isinstance(part.space, spaces.Text):
            return word_ids(tf.convert_to_tensor(values, tf.string), part.space)
        return values

    return map_parts(read, space)


def tensor_specs(space: gymnasium.Space) -> Nest:
    """Returns the specs of a batch of any size."""

    def spec(part: Part) -> tf.TensorSpec:
        if isinstance(part.space, spaces.Text):
            return tf.TensorSpec([None], tf.string)
        return tf.TensorSpec([None, *part.space.shape], tf.as_dtype(part.space.dtype))

    return map_parts(spec, space)


def zeros(space: gymnasium.Space, batch_size: int | tf.Tensor) -> Nest:
    return tf.nest.map_structure(
        lambda spec: tf.zeros([batch_size, *spec.shape[1:]], spec.dtype), tensor_specs(space)
    )


def flatten(values: tf.Tensor, space: Any, scale: float, dtype: tf.DType) -> tf.Tensor:
    """Returns [N, flat_size(space)]: choices one-hot, and numbers times `scale`."""
    if counts := choice_counts(space):
        indices = tf.reshape(tf.cast(values, tf.int64), [-1, len(counts)])
        indices -= space.start.astype("int64").ravel()
        columns = zip(tf.unstack(indices, axis=1), counts, strict=True)
        return tf.concat([tf.one_hot(column, count, dtype=dtype) for column, count in columns], 1)
    values = tf.cast(tf.reshape(values, [-1, flat_size(space)]), dtype)
    return values * scale if scale != 1 else values
