"""Turns a Python callback into a TensorFlow op. The only file here that imports TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from impala.py_process.connection import ClosedError
from impala.py_process.specs import ArraySpec

untraced = tf.autograph.experimental.do_not_convert


def tensor_spec(spec: ArraySpec) -> tf.TensorSpec:
    return tf.TensorSpec(spec.shape, tf.as_dtype(spec.dtype))


def as_op(
    callback: Callable[[Sequence[np.ndarray]], list[np.ndarray]],
    inputs: Sequence[Any],
    specs: Sequence[ArraySpec],
    name: str,
) -> Any:
    """Returns a tensor for each spec; with no specs, the op in a v1 graph and () otherwise."""
    tensors = [tf.convert_to_tensor(value) for value in inputs]
    dtypes = [tf.as_dtype(spec.dtype) for spec in specs]
    has_strings = any(tensor.dtype == tf.string for tensor in tensors)

    def run(*arrays: Any) -> Any:
        if has_strings:  # A string scalar arrives as bare bytes.
            arrays = tuple(np.array(a, object) if isinstance(a, bytes) else a for a in arrays)
        try:
            return callback(arrays) or None
        except ClosedError as error:
            if is_eager:
                raise tf.errors.OutOfRangeError(None, None, str(error)) from None
            # The one exception that a graph reports as OutOfRangeError.
            raise StopIteration(str(error)) from None

    if is_eager := tf.executing_eagerly():
        results = run(*(tensor.numpy() for tensor in tensors)) or ()
        return tuple(map(tf.convert_to_tensor, results, dtypes))
    outputs = tf.numpy_function(run, tensors, dtypes, name=name.lstrip("_"))
    if not specs:
        # tf.function runs the op unasked, and refuses to return one.
        return () if tf.compat.v1.executing_eagerly_outside_functions() else outputs
    for output, spec in zip(outputs, specs, strict=True):
        output.set_shape(spec.shape)
    return outputs
