"""Convolutional torsos: a batch of images to a batch of feature vectors."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import sonnet as snt
import tensorflow as tf

from impala.config.user_code import resolve
from impala.errors import UserError
from impala.networks.architecture import DEEP_CHANNELS, DEEP_WIDTH, STRIDED, ImageShape
from impala.networks.layers import (
    RELU_GAIN,
    Convolution,
    WeightStore,
    WideLinear,
    avoid_batch_of_one,
)
from impala.specs.trajectory import Nest


class ImageTorso(snt.Module):
    """Images in the layout that the environment shows, times `scale`, to features in `dtype`.

    `rank` is the number of axes of one image in that layout.
    """

    def __init__(
        self,
        store: WeightStore,
        name: str,
        kind: str,
        shape: ImageShape,
        rank: int,
        scale: float,
        dtype: tf.DType,
        pools_by_slices: bool = False,
    ) -> None:
        super().__init__()
        self._shape, self._rank = shape, rank
        self._dtype = dtype
        self._stack: _ResidualStack | _StridedStack
        if kind == "deep":
            pool = _max_pool_by_slices if pools_by_slices else _max_pool
            self._stack = _ResidualStack(store, name, shape, scale, dtype, pool)
            self.output_size = DEEP_WIDTH
        else:
            layers, self.output_size = STRIDED[kind]
            self._stack = _StridedStack(store, name, layers, shape, scale, dtype)
        self._linear = WideLinear(
            store, f"{name}/linear", self._stack.output_size, self.output_size, RELU_GAIN, dtype
        )

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """Returns [B, output_size] for [B] images, or [(T + 1) * B, output_size] for an unroll.

        The last step of an unroll only bootstraps, so its convolutions have no backward pass.
        """
        if images.shape.rank == self._rank + 2 and images.shape[0] > 1:
            last = tf.stop_gradient(self._convolve(images[-1:]))
            maps = tf.concat([self._convolve(images[:-1]), last], 0)
        else:
            maps = self._convolve(images)
        return tf.nn.relu(self._linear(maps))

    def _convolve(self, images: tf.Tensor) -> tf.Tensor:
        height, width, channels, channels_first, frames = self._shape
        if channels_first:
            images = tf.transpose(tf.reshape(images, [-1, channels, height, width]), [0, 2, 3, 1])
        elif frames > 1:
            pixels = tf.reshape(images, [-1, frames, height * width, channels // frames])
            images = tf.transpose(pixels, [0, 2, 1, 3])
        # Slicing is quick only with a long last axis, so the crop sees rows of bytes.
        rows = tf.reshape(images, [-1, height, width * channels])
        if self._stack.visible != (height, width):
            height, width = self._stack.visible
            rows = rows[:, :height, : width * channels]
        images = tf.reshape(tf.cast(rows, self._dtype), [-1, height, width, channels])
        is_float32 = self._dtype == tf.float32
        maps = avoid_batch_of_one(self._stack, images) if is_float32 else self._stack(images)
        return tf.reshape(maps, [-1, self._stack.output_size])


class _StridedStack(snt.Module):
    """Unpadded convolutions, each followed by a ReLU."""

    def __init__(
        self,
        store: WeightStore,
        name: str,
        layers: tuple[tuple[int, int, int], ...],
        shape: ImageShape,
        scale: float,
        dtype: tf.DType,
    ) -> None:
        super().__init__()
        height, width, inputs, *_ = shape
        self._layers = []
        for i, (channels, size, stride) in enumerate(layers):
            self._layers.append(
                Convolution(
                    store,
                    f"{name}/conv_{i}",
                    inputs,
                    channels,
                    size,
                    dtype,
                    stride,
                    input_scale=scale,
                )
            )
            height, width = (height - size) // stride + 1, (width - size) // stride + 1
            inputs, scale = channels, 1.0
        self.output_size = height * width * inputs
        # Rows and columns beyond these reach no output, so they need not be convolved.
        for _, size, stride in reversed(layers):
            height, width = (height - 1) * stride + size, (width - 1) * stride + size
        self.visible = (height, width)

    def __call__(self, maps: tf.Tensor) -> tf.Tensor:
        for layer in self._layers:
            maps = tf.nn.relu(layer(maps))
        return maps


class _ResidualStack(snt.Module):
    """Sections of a convolution, a max-pool and two residual blocks (IMPALA, figure 3)."""

    def __init__(
        self,
        store: WeightStore,
        name: str,
        shape: ImageShape,
        scale: float,
        dtype: tf.DType,
        pool: Callable[[tf.Tensor], tf.Tensor],
    ) -> None:
        super().__init__()
        self._pool = pool
        height, width, inputs, *_ = shape
        self.visible = (height, width)

        def convolution(
            path: str, inputs: int, outputs: int, gain: float, scale: float = 1.0
        ) -> Convolution:
            return Convolution(store, path, inputs, outputs, 3, dtype, 1, "SAME", gain, scale)

        self._sections = []
        for i, channels in enumerate(DEEP_CHANNELS):
            section = f"{name}/section_{i}"
            entry = convolution(f"{section}/conv", inputs, channels, 1.0, scale)
            # Nothing normalises, so each block starts small, or six of them multiply the variance.
            blocks = [
                (
                    convolution(f"{section}/block_{j}/conv_0", channels, channels, RELU_GAIN),
                    convolution(f"{section}/block_{j}/conv_1", channels, channels, 0.25),
                )
                for j in range(2)
            ]
            self._sections.append((entry, blocks))
            height, width, inputs, scale = (height + 1) // 2, (width + 1) // 2, channels, 1.0
        self.output_size = height * width * inputs

    def __call__(self, maps: tf.Tensor) -> tf.Tensor:
        for entry, blocks in self._sections:
            maps = self._pool(entry(maps))
            for first, second in blocks:
                # Grappler fuses a block's sum with the next ReLU although the next sum needs it
                # too, fails, and drops all its fusions. This free op hides that pattern.
                activated = tf.nn.relu(tf.ensure_shape(maps, maps.shape))
                maps += second(tf.nn.relu(first(activated)))
        return tf.nn.relu(maps)


def _max_pool(maps: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(maps, 3, 2, "SAME")


def _max_pool_by_slices(maps: tf.Tensor) -> tf.Tensor:
    """The same, for a deterministic run: XLA's gradient of a max-pool adds in no fixed order."""
    margins = [(size % 2, 1) for size in maps.shape[1:3]]
    maps = tf.pad(maps, [(0, 0), *margins, (0, 0)], constant_values=maps.dtype.min)
    maps = functools.reduce(tf.maximum, (maps[:, :, :-2:2], maps[:, :, 1:-1:2], maps[:, :, 2::2]))
    return functools.reduce(tf.maximum, (maps[:, :-2:2], maps[:, 1:-1:2], maps[:, 2::2]))


class CustomTorso(snt.Module):
    """Builds the named class, and calls it on `example` so that it creates its variables."""

    def __init__(self, store: WeightStore, name: str, example: Nest, seed: int) -> None:
        super().__init__()
        build = resolve(name, "torso")
        variables: list[tf.Variable] = []

        # Sonnet's own search for variables would miss those of Keras layers.
        def collect(create: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
            variables.append(create(**kwargs))
            return variables[-1]

        try:
            with _seeded(seed), tf.variable_creator_scope(collect):
                self._module = build()
                features = self._module(example)
        except Exception as error:
            shown = tf.nest.map_structure(lambda x: f"{x.dtype.name}{x.shape.as_list()}", example)
            raise UserError(
                f"{name}() failed on a batch of observations {shown}: "
                f"{type(error).__name__}: {error}"
            ) from error
        rows = tf.nest.flatten(example)[0].shape[0]
        if not (tf.is_tensor(features) and features.shape.rank == 2 and len(features) == rows):
            raise UserError(
                f"{name} must return a [batch, features] tensor, but for a batch of {rows} it gave "
                f"{getattr(features, 'shape', type(features).__name__)}."
            )
        any_batch = tf.nest.map_structure(
            lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), example
        )
        try:
            tf.function(self._module, autograph=False).get_concrete_function(any_batch)
        except Exception as error:
            raise UserError(
                f"{name} must work in a graph, on a batch of unknown size. Use tf.shape(x)[0] for "
                f"x.shape[0], and tf.where for if. It raised {type(error).__name__}: {error}"
            ) from error
        self.output_size = features.shape[1]
        self._has_filters = any(variable.shape.rank > 2 for variable in variables)
        for index, variable in enumerate(variables):
            store.adopt(f"torso/{index}", variable)

    def __call__(self, observation: Nest) -> tf.Tensor:
        if self._has_filters:
            features = avoid_batch_of_one(self._module, observation)
        else:
            features = self._module(observation)
        return tf.ensure_shape(features, [None, self.output_size])


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Sonnet's initialisers follow TensorFlow's global seed, and those of Keras follow Python's."""
    tf.random.set_seed(seed)
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)
