"""Turns a Python callback into a TensorFlow op. The only file here that imports TensorFlow."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from impala.py_process.connection import ClosedError
from impala.py_process.specs import ArraySpec

Callback = Callable[[Sequence[np.ndarray]], list[np.ndarray]]

untraced = tf.autograph.experimental.do_not_convert

_MAX_BUNDLED_SIZE = 8192


def as_op(callback: Callback, inputs: Sequence[Any], specs: Sequence[ArraySpec], name: str) -> Any:
    """Returns a tensor for each spec; with no specs, the op in a v1 graph and () otherwise."""
    tensors = [tf.convert_to_tensor(value) for value in inputs]
    if any(tensor.dtype == tf.string for tensor in tensors):
        callback = _with_string_arrays(callback)
    if tf.executing_eagerly():
        try:
            results = callback([tensor.numpy() for tensor in tensors])
        except ClosedError as error:
            raise tf.errors.OutOfRangeError(None, None, str(error)) from None
        return tuple(map(tf.convert_to_tensor, results, (spec.dtype for spec in specs)))

    bundles = _bundle(specs)

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        try:
            results = callback(arrays)
        except ClosedError as error:
            # The one exception that a graph reports as OutOfRangeError.
            raise StopIteration(str(error)) from None
        if len(bundles) == len(specs):
            return results
        return [
            np.concatenate([results[i] for i in bundle], None) if bundle[1:] else results[bundle[0]]
            for bundle in bundles
        ]

    dtypes = [tf.as_dtype(specs[bundle[0]].dtype) for bundle in bundles]
    outputs = tf.numpy_function(run, tensors, dtypes, name=name.lstrip("_"))
    if not specs:
        # tf.function runs the op unasked, and refuses to return one.
        return () if tf.compat.v1.executing_eagerly_outside_functions() else outputs
    return _unbundle(outputs, bundles, specs)


def _with_string_arrays(callback: Callback) -> Callback:
    """A string scalar arrives as bare bytes."""
    return lambda arrays: callback(
        [np.array(array, object) if isinstance(array, bytes) else array for array in arrays]
    )


def _bundle(specs: Sequence[ArraySpec]) -> list[list[int]]:
    """Groups small results by dtype, as TensorFlow spends some 20 µs on each array returned."""
    bundles: dict[Any, list[int]] = {}
    for index, spec in enumerate(specs):
        size = _size(spec)
        is_small = size is not None and size <= _MAX_BUNDLED_SIZE and spec.dtype.kind != "O"
        bundles.setdefault(spec.dtype.str if is_small else index, []).append(index)
    return list(bundles.values())


def _unbundle(
    outputs: Sequence[tf.Tensor], bundles: list[list[int]], specs: Sequence[ArraySpec]
) -> list[tf.Tensor]:
    tensors = {}
    for output, bundle in zip(outputs, bundles, strict=True):
        if len(bundle) == 1:
            output.set_shape(specs[bundle[0]].shape)
            tensors[bundle[0]] = output
            continue
        parts = tf.split(output, [_size(specs[index]) for index in bundle])
        for index, part in zip(bundle, parts, strict=True):
            tensors[index] = tf.reshape(part, specs[index].shape)
    return [tensors[index] for index in range(len(specs))]


def _size(spec: ArraySpec) -> int | None:
    shape: Any = spec.shape
    return None if shape is None or None in shape else math.prod(shape)
