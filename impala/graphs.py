"""Compiles the functions in which a run spends its time."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tree

from impala.config import Config


def compile_step(
    function: Callable[..., Any], config: Config, *specs: tf.TensorSpec, in_order: bool = False
) -> Callable[..., Any]:
    """Traces `function` now, once, for these arguments. With `--debug` it stays eager.

    On a CPU, `in_order` runs its ops one after another, as an MLP's always are.
    """
    if config.debug:
        return function
    # Handing an op to a thread pool costs more than an MLP's ops do. The executor that runs them in
    # order cannot span a CPU and a GPU, and leaves the convolutions of a loop without oneDNN.
    in_order = (in_order or config.torso == "mlp") and not tf.config.get_visible_devices("GPU")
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
        self, function: Callable[..., Any], config: Config, any_length: bool = False
    ) -> None:
        self._function, self._config, self._any_length = function, config, any_length
        self._run: Callable[..., Any] | None = None

    def __call__(self, *nests: Any) -> Any:
        tensors = [tf.convert_to_tensor(part) for part in tree.flatten(nests)]
        if self._run is None:
            self._run = self._compile(tf.nest.map_structure(lambda _: None, nests), tensors)
        return self._run(*tensors)

    def _compile(self, structure: Any, tensors: list[tf.Tensor]) -> Callable[..., Any]:
        config = self._config

        def flat(*parts: tf.Tensor) -> Any:
            return self._function(*tf.nest.pack_sequence_as(structure, parts))

        if tf.config.get_visible_devices("GPU") and not (config.debug or self._any_length):
            return tf.function(flat, jit_compile=True, autograph=False)
        shapes = ([None, *x.shape[1:]] if self._any_length else x.shape for x in tensors)
        specs = (tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, tensors, strict=True))
        return compile_step(flat, config, *specs, in_order=config.deterministic)
