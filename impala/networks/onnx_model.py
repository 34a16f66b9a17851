"""Converts a `tf.function` to ONNX, and makes sure that onnxruntime computes the same."""

import os
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from impala.errors import UserError
from impala.specs.spaces import choice_counts, parts_of

OPSET = 18  # The first with the bitwise ops that hash words.
_TRIAL_BATCH = 3


def convert(function: Any, observation_space: gymnasium.Space) -> bytes:
    """Takes what `serving.signature` returns. Raises `UserError` if ONNX cannot express it."""
    # Unless this is set, onnxruntime reports its use to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    import tf2onnx

    inputs = _trial_inputs(function.input_signature, observation_space)
    expected = function(*inputs.values())
    try:
        # It only logs an op that it cannot convert, and returns a model that does not load.
        model, _ = tf2onnx.convert.from_function(function, function.input_signature, OPSET)
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        serialized = model.SerializeToString()
        session = onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"])
        for name, values in zip(expected, session.run(list(expected), inputs), strict=True):
            if not np.allclose(values, expected[name], rtol=1e-2, atol=1e-2):
                raise ValueError(f"The converted network gives another {name}.")
    except Exception as error:
        raise UserError(
            f"This network cannot be converted to ONNX: {' '.join(str(error).split())} If it has "
            "a torso of your own, use other ops there. Without --onnx, it exports as a SavedModel."
        ) from error
    return serialized


def _trial_inputs(specs: Sequence[tf.TensorSpec], space: gymnasium.Space) -> dict[str, np.ndarray]:
    """Returns the first step of some episodes, with every action allowed."""
    random = np.random.default_rng(0)
    inputs = {
        spec.name: np.ones([size or _TRIAL_BATCH for size in spec.shape], spec.dtype.as_numpy_dtype)
        for spec in specs
    }
    for values, part in zip(inputs.values(), parts_of(space), strict=False):
        # The two runtimes differ on a choice that is outside its space.
        is_choice = bool(choice_counts(part.space))
        values[:] = part.space.start if is_choice else random.integers(2, size=values.shape)
    return inputs
