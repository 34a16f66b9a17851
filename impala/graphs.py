"""Compiles the two functions in which a run spends its time."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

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
