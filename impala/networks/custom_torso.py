"""The user's own torso: `--torso=my_module:MyTorso`."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import sonnet as snt
import tensorflow as tf

from impala.errors import UserError
from impala.networks.layers import avoid_batch_of_one
from impala.networks.weights import WeightStore
from impala.trajectory import Nest
from impala.user_code import resolve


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
