"""Turns each part of an observation into feature vectors."""

import math
from typing import NamedTuple

import gymnasium
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from impala.networks.choice import convolves
from impala.networks.instruction import InstructionEncoder, word_ids
from impala.networks.spaces import input_scale, parts_of
from impala.networks.torsos import ImageTorso
from impala.networks.weights import WeightStore
from impala.trajectory import Nest


class Features(NamedTuple):
    """Lists of [N, size] tensors in the compute dtype, one for each part of that kind."""

    images: list[tf.Tensor]  # after the convolutional torso
    vectors: list[tf.Tensor]  # flattened or one-hot; no layer has read them yet
    instructions: list[tf.Tensor]


class Encoder(snt.Module):
    """Gives every image a torso and every text an LSTM of its own, and flattens the rest."""

    def __init__(
        self, store: WeightStore, space: gymnasium.Space, torso: str, dtype: tf.DType
    ) -> None:
        super().__init__()
        self._dtype = dtype
        self._torsos, self._instructions = [], []
        images, vectors, texts = [], [], []
        for part in parts_of(space):
            if isinstance(part.space, spaces.Text):
                texts.append(part)
                self._instructions.append(InstructionEncoder(store, part.name("instruction")))
            elif convolves(torso, part.space):
                images.append(part)
                self._torsos.append(ImageTorso(store, part.name("torso"), torso, part.space, dtype))
            else:
                vectors.append(part)
        self._images, self._vectors, self._texts = images, vectors, texts
        self.image_size = sum(torso.output_size for torso in self._torsos)
        self.vector_size = sum(_flat_size(part.space) for part in vectors)
        self.instruction_size = InstructionEncoder.output_size * len(texts)

    def __call__(self, observation: Nest) -> Features:
        """Reads a prepared observation. Its leading axes, [B] or [T, B], become one."""
        images = [
            torso(tf.convert_to_tensor(part.pick(observation)))
            for part, torso in zip(self._images, self._torsos, strict=True)
        ]
        vectors = [_flatten(p.pick(observation), p.space, self._dtype) for p in self._vectors]
        instructions = []
        for part, encoder in zip(self._texts, self._instructions, strict=True):
            ids = part.pick(observation)
            instructions.append(tf.cast(encoder(tf.reshape(ids, [-1, ids.shape[-1]])), self._dtype))
        return Features(images, vectors, instructions)


def prepare(observation: Nest, space: gymnasium.Space) -> Nest:
    """Returns the observation with word ids in place of its strings."""
    if isinstance(space, spaces.Dict):
        return {key: prepare(observation[key], child) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(prepare(observation[i], child) for i, child in enumerate(space))
    if isinstance(space, spaces.Text):
        return word_ids(tf.convert_to_tensor(observation, tf.string), space)
    return observation


def _flat_size(space: gymnasium.Space) -> int:
    return int(space.n) if isinstance(space, spaces.Discrete) else math.prod(space.shape or ())


def _flatten(values: tf.Tensor, space: gymnasium.Space, dtype: tf.DType) -> tf.Tensor:
    if isinstance(space, spaces.Discrete):
        indices = tf.cast(tf.reshape(values, [-1]), tf.int64) - int(space.start)
        return tf.one_hot(indices, int(space.n), dtype=dtype)
    assert isinstance(space, spaces.Box)
    values = tf.cast(tf.reshape(values, [-1, _flat_size(space)]), dtype)
    return values * scale if (scale := input_scale(space)) != 1 else values
