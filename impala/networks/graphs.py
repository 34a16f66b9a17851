"""Compiles the functions in which a run spends its time."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

_LARGEST_JOINED_BYTES = 2**15


class GraphSettings(NamedTuple):
    debug: bool
    deterministic: bool
    num_devices: int
    torso: str


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def compile_step(
    function: Callable[..., Any],
    settings: GraphSettings,
    *specs: tf.TensorSpec,
    in_order: bool = False,
) -> Callable[..., Any]:
    """Traces `function` now, once, for these arguments. With `--debug` it stays eager.

    On a CPU, `in_order` runs its ops one after another, as an MLP's always are.
    """
    if settings.debug:
        return function
    # Handing an op to a thread pool costs more than an MLP's ops do. The executor that runs them in
    # order cannot span devices, and leaves the convolutions of a loop without oneDNN.
    on_one_cpu = settings.num_devices == 1 and not has_gpu()
    in_order = (in_order or settings.torso == "mlp") and on_one_cpu
    executor = "SINGLE_THREADED_EXECUTOR" if in_order else ""
    with tf.experimental.function_executor_type(executor):
        graph = tf.function(function, autograph=False).get_concrete_function(*specs)

    def run(*tensors: Any) -> Any:
        with tf.experimental.function_executor_type(executor):
            return graph(*tensors)

    return run


class CompiledOnFirstCall:
    """Takes nests of arrays, which must keep the shapes of the first call. On a GPU it uses XLA.

    Args:
        any_length: Lets the first axis of every array vary. Then XLA is no use.
    """

    def __init__(
        self, function: Callable[..., Any], settings: GraphSettings, any_length: bool = False
    ) -> None:
        self._function, self._settings, self._any_length = function, settings, any_length
        self._run: Callable[..., Any] | None = None

    def __call__(self, *nests: Any) -> Any:
        parts = tree.flatten(nests)
        if self._run is None:
            self._run = self._compile(tf.nest.map_structure(lambda _: None, nests), parts)
        return self._run(parts)

    def _compile(self, structure: Any, parts: list[Any]) -> Callable[[list[Any]], Any]:
        settings = self._settings

        def flat(*tensors: tf.Tensor) -> Any:
            return self._function(*tf.nest.pack_sequence_as(structure, tensors))

        examples = list(map(tf.convert_to_tensor, parts))
        shapes = ([None, *x.shape[1:]] if self._any_length else x.shape for x in examples)
        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, examples, strict=True)]
        is_fixed = not (settings.debug or self._any_length)
        if is_fixed and has_gpu() and settings.num_devices == 1:
            run = tf.function(flat, jit_compile=True, autograph=False)
        elif is_fixed and len(parts) > 1 and all(map(_is_small_array, parts)):
            return through_one_tensor(flat, settings, specs)
        else:
            run = compile_step(flat, settings, *specs, in_order=settings.deterministic)
        return lambda parts: run(*map(tf.convert_to_tensor, parts))


def _is_small_array(part: Any) -> bool:
    is_array = isinstance(part, np.ndarray | np.generic)
    return is_array and part.dtype.kind in "biuf" and part.nbytes <= _LARGEST_JOINED_BYTES


def through_one_tensor(
    function: Callable[..., Any], settings: GraphSettings, specs: list[tf.TensorSpec]
) -> Callable[[list[Any]], Any]:
    """Compiles `function` for a list of arrays, which reach its graph as one tensor of bytes.

    Passing a tensor to a graph costs as much as twenty of a small network's ops.
    """
    sizes = [spec.shape.num_elements() * spec.dtype.size for spec in specs]
    dtypes = [spec.dtype.as_numpy_dtype for spec in specs]

    def on_bytes(joined: tf.Tensor) -> Any:
        pieces = zip(tf.split(joined, sizes), specs, strict=True)
        return function(*(from_bytes(piece, spec.shape, spec.dtype) for piece, spec in pieces))

    joined = tf.TensorSpec([sum(sizes)], tf.uint8)
    run = compile_step(on_bytes, settings, joined, in_order=settings.deterministic)

    def join(parts: list[Any]) -> Any:
        data = b"".join([array.tobytes() for array in map(np.asarray, parts, dtypes)])
        return run(tf.constant(np.frombuffer(data, np.uint8)))

    return join


def from_bytes(raw: tf.Tensor, shape: Iterable[Any], dtype: tf.DType) -> tf.Tensor:
    raw = tf.reshape(raw, [*shape, *([dtype.size] if dtype.size > 1 else [])])
    return tf.cast(raw, dtype) if dtype == tf.bool else tf.bitcast(raw, dtype)
