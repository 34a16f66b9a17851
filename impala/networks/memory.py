"""Estimates a network's size from its spaces. No TensorFlow, so a run can be refused early."""

from collections.abc import Iterator
from typing import NamedTuple

import gymnasium
from gymnasium import spaces

from impala.config import Config
from impala.networks.choice import (
    DEEP_CHANNELS,
    DEEP_WIDTH,
    STRIDED,
    choose_torso,
    convolved_shape,
    is_custom,
)
from impala.networks.spaces import ImageShape, flat_size
from impala.spaces import parts_of

# The weights, two optimiser slots, the gradient, the actor's weights and a checkpoint's.
_COPIES_OF_WEIGHTS = 6


class _Layer(NamedTuple):
    parameters: int
    outputs: int  # For one sample.


def training_bytes(
    observation_space: gymnasium.Space, action_space: gymnasium.Space, config: Config, samples: int
) -> int:
    """Returns the memory that training one network needs, to within a factor of about two.

    It leaves out TensorFlow itself, the stored observations, and the layers of a user's torso.

    Args:
        samples: The observations that pass through the network in one gradient step.
    """
    layers = list(_layers(observation_space, action_space, config))
    copies = _COPIES_OF_WEIGHTS + (config.algorithm == "dqn")  # DQN has a target network.
    outputs = [layer.outputs for layer in layers]
    # All outputs are kept for the backward pass, whose own gradients last only for a layer.
    activations = samples * (sum(outputs) + max(outputs))
    return 4 * (copies * sum(layer.parameters for layer in layers) + activations)


def _layers(
    observation_space: gymnasium.Space, action_space: gymnasium.Space, config: Config
) -> Iterator[_Layer]:
    """Follows `Agent`, less what is small whatever the spaces: biases, text and the value head."""
    torso = choose_torso(observation_space, config)
    features = vector = 0
    for _, space in parts_of(observation_space):
        if isinstance(space, spaces.Text):
            continue
        yield _Layer(0, flat_size(space))  # The input, as floats.
        if config.normalize_observations and isinstance(space, spaces.Box):
            yield _Layer(0, 2 * flat_size(space))  # Its standardised copy and its deviations.
        if shape := convolved_shape(torso, space, config):
            layers = list(_torso_layers(torso, shape))
            yield from layers
            features += layers[-1].outputs
        elif not is_custom(torso):
            vector += flat_size(space)
    if vector:
        towers = 2 if torso == "mlp" and config.core == "none" else 1
        for inputs, size in zip((vector, *config.mlp_sizes), config.mlp_sizes, strict=False):
            yield _Layer(towers * inputs * size, towers * size)
        features += (vector, *config.mlp_sizes)[-1]
    actions = sum(flat_size(part.space) for part in parts_of(action_space))
    if config.core == "lstm":
        gates = 4 * config.core_size
        # The backward pass keeps each gate's input, output and slope.
        yield _Layer((features + actions + config.core_size) * gates, 3 * gates)
        features = config.core_size
    yield _Layer(features * actions, actions)


def _torso_layers(torso: str, shape: ImageShape) -> Iterator[_Layer]:
    height, width, inputs, *_ = shape
    if torso == "deep":
        features = DEEP_WIDTH
        for channels in DEEP_CHANNELS:
            yield _Layer(3 * 3 * inputs * channels, height * width * channels)
            height, width, inputs = (height + 1) // 2, (width + 1) // 2, channels
            yield from [_Layer(3 * 3 * inputs * channels, height * width * channels)] * 4
    else:
        convolutions, features = STRIDED[torso]
        for channels, size, stride in convolutions:
            height, width = (height - size) // stride + 1, (width - size) // stride + 1
            yield _Layer(size * size * inputs * channels, height * width * channels)
            inputs = channels
    yield _Layer(height * width * inputs * features, features)
