"""Named weights, and the linear and convolutional layers that use them in a chosen dtype."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf

from impala.specs.trajectory import Array, Nest

RELU_GAIN = 2**0.5
_GATE_GAIN = 10.0  # A new text encoder's outputs are small, and tasks must differ from the start.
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
    """Hands out the weights of one network, drawn from one seed, and keeps them by name."""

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


class Linear(snt.Module):
    """[N, inputs] -> [N, outputs]."""

    def __init__(
        self, store: WeightStore, name: str, inputs: int, outputs: int, gain: float, dtype: tf.DType
    ) -> None:
        super().__init__()
        self._w = store.add(f"{name}/w", store.orthogonal((inputs, outputs), gain), dtype)
        self._b = store.add(f"{name}/b", np.zeros(outputs), dtype)

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(inputs, self._w.read()), self._b.read())


class WideLinear(snt.Module):
    """`Linear` for a matrix of megabytes, which it keeps as [outputs, inputs].

    oneDNN repacks the right operand of every product. When acting, the batch is far smaller than
    the matrix, so the batch goes on the right.
    """

    def __init__(
        self, store: WeightStore, name: str, inputs: int, outputs: int, gain: float, dtype: tf.DType
    ) -> None:
        super().__init__()
        self._for_acting = store.for_acting
        self._w = store.add(f"{name}/w", store.orthogonal((outputs, inputs), gain), dtype)
        self._b = store.add(f"{name}/b", np.zeros(outputs), dtype)

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        if self._for_acting:
            outputs = tf.transpose(tf.matmul(self._w.read(), inputs, transpose_b=True))
        else:
            outputs = tf.matmul(inputs, self._w.read(), transpose_b=True)
        return tf.nn.bias_add(outputs, self._b.read())


class Mlp(snt.Module):
    """Linear layers with an activation after each: [N, inputs] -> [N, output_size].

    With a `gate_size`, a second input scales each unit of the first layer by 0 to 2.
    """

    def __init__(
        self,
        store: WeightStore,
        name: str,
        inputs: int,
        sizes: Sequence[int],
        activation: str,
        dtype: tf.DType,
        gate_size: int = 0,
    ) -> None:
        super().__init__()
        self._activation = getattr(tf.nn, activation)
        widths = [inputs, *sizes]
        self._layers = [
            Linear(store, f"{name}/linear_{i}", widths[i], size, RELU_GAIN, dtype)
            for i, size in enumerate(sizes)
        ]
        self._gate = None
        if gate_size:
            self._gate = Linear(store, f"{name}/gate", gate_size, widths[1], _GATE_GAIN, dtype)
        self.output_size = widths[-1]

    def __call__(self, features: tf.Tensor, gating: tf.Tensor | None = None) -> tf.Tensor:
        for layer in self._layers:
            outputs = layer(features)
            # This free op keeps oneDNN from fusing a tanh, as its own is several times slower.
            features = self._activation(tf.ensure_shape(outputs, outputs.shape))
            if self._gate is not None and layer is self._layers[0]:
                features *= 2 * tf.sigmoid(self._gate(gating))
        return features


class Convolution(snt.Module):
    """A square convolution over [N, H, W, inputs], applied to its input times `input_scale`.

    A stride above 1 must divide both `size` and W, and needs VALID padding.
    """

    def __init__(
        self,
        store: WeightStore,
        name: str,
        inputs: int,
        outputs: int,
        size: int,
        dtype: tf.DType,
        stride: int = 1,
        padding: str = "VALID",
        gain: float = RELU_GAIN,
        input_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self._size, self._stride = size, stride
        self._padding = padding

        def arrange(kernel: tf.Tensor) -> tf.Tensor:
            # The kernel is far smaller than the images, so it takes the scale.
            kernel = kernel if input_scale == 1 else kernel * input_scale
            return tf.reshape(kernel, [size, size // stride, stride * inputs, outputs])

        kernel = store.orthogonal((size, size, inputs, outputs), gain)
        self._w = store.add(f"{name}/w", kernel, dtype, arrange)
        self._b = store.add(f"{name}/b", np.zeros(outputs), dtype)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        _, height, width, channels = images.shape
        padding = self._padding
        if padding == "SAME" and height < self._size:
            # Only oneDNN's reference kernel finds the gradient of a filter taller than its input.
            margins = [(self._size - 1) // 2, self._size // 2]
            images, padding = tf.pad(images, [[0, 0], margins, margins, [0, 0]]), "VALID"
        if self._stride > 1:
            # Space-to-depth along the width alone moves no data, and oneDNN's kernels are faster
            # with more channels and no stride within a row.
            images = tf.reshape(
                images, [-1, height, width // self._stride, channels * self._stride]
            )
        outputs = tf.nn.conv2d(images, self._w.read(), [self._stride, 1], padding)
        return tf.nn.bias_add(outputs, self._b.read())


def avoid_batch_of_one(network: Callable[[Nest], tf.Tensor], inputs: Nest) -> tf.Tensor:
    """Returns `network(inputs)`, but runs a batch of one as two copies of its row.

    For a float32 convolution on a batch of one, TensorFlow fixes the layout of the filter. Only
    oneDNN's reference kernel accepts that layout, and it is hundreds of times slower.
    """
    first = tf.nest.flatten(inputs)[0]
    if first.shape[0] not in (1, None):
        return network(inputs)
    # `tf.cond` could deadlock an actor. Neither the broadcast nor the slice copies a larger batch.
    size = first.shape[0] or tf.shape(first)[0]
    rows = 2 if first.shape[0] else tf.where(tf.equal(size, 1), 2, size)
    inputs = tf.nest.map_structure(lambda x: tf.broadcast_to(x, [rows, *x.shape[1:]]), inputs)
    return network(inputs)[:size]
