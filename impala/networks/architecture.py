"""Which layers a network has for given spaces, and how much memory they take.

It needs no TensorFlow, so a run that cannot work is refused before that has loaded.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from impala.config.user_code import check_name
from impala.errors import UserError
from impala.specs.spaces import choice_counts, parts_of

VALUE_HEAD = "baseline"  # Begins the name of every weight that only the learner needs.

# The shortest side that a torso convolves. For all but grid, it leaves one output pixel.
SMALLEST_SIDE = {"shallow": 20, "nature": 36, "deep": 1, "board": 7, "grid": 7}

# (channels, kernel size, stride) of each convolution, then the width of the linear layer.
STRIDED = {
    "shallow": (((16, 8, 4), (32, 4, 2)), 256),  # Espeholt et al. 2018, figure 3
    "nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),  # Mnih et al. 2015
    "board": (((32, 3, 1), (32, 3, 1), (32, 3, 1)), 128),  # A cell is a pixel.
    "grid": (((16, 3, 1),), 128),  # Young and Tian 2019
}
DEEP_CHANNELS = (16, 32, 32)
DEEP_WIDTH = 256
_TOP_CODE = 31  # Bytes with a higher top are taken for intensities.
# The weights, two optimiser slots, the gradient, the actor's weights and a checkpoint's.
_COPIES_OF_WEIGHTS = 6


class NetworkSettings(NamedTuple):
    seed: int
    deterministic: bool
    torso: str
    core: str
    core_size: int
    core_skip: bool
    mlp_sizes: tuple[int, ...]
    mlp_activation: str
    text_gates: bool
    stacked_images: bool
    small_grids: bool
    normalize_observations: bool
    normalizer_epsilon: float
    initial_log_deviation: float | None
    action_mask_key: str
    reward_scale: float
    popart: bool
    test_epsilon: float


class ImageShape(NamedTuple):
    height: int
    width: int
    channels: int  # Of all frames together.
    channels_first: bool
    frames: int = 1


def input_scale(space: gymnasium.Space, settings: NetworkSettings) -> float:
    """Bytes are divided by their declared top, unless they are the codes of a small grid."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return 1.0
    top = max(1, int(space.high.max()))
    return 1.0 if top <= _TOP_CODE and _is_small_grid(space, settings) else 1 / top


def _is_small_grid(space: gymnasium.Space, settings: NetworkSettings) -> bool:
    if not settings.small_grids or not (shape := image_shape(space, settings.stacked_images)):
        return False
    return not is_table(space) and max(shape.height, shape.width) < SMALLEST_SIDE["nature"]


def is_table(space: gymnasium.Space) -> bool:
    """A matrix of floats is more often a table of features than a grid."""
    return len(space.shape or ()) == 2 and np.issubdtype(space.dtype, np.floating)


def flat_size(space: Any) -> int:
    """Returns the length of a part as a vector, with its choices one-hot."""
    return sum(choice_counts(space)) or math.prod(space.shape)


def image_shape(space: gymnasium.Space, stacked_images: bool) -> ImageShape | None:
    """Returns how a space reads as an image, or None if it cannot be one.

    With `stacked_images`, a Box of four axes is a stack of frames along the first.
    """
    ranks = (2, 3, 4) if stacked_images else (2, 3)
    if not isinstance(space, spaces.Box) or len(space.shape) not in ranks:
        return None
    if len(space.shape) == 2:
        return ImageShape(space.shape[0], space.shape[1], 1, channels_first=False)
    frames, first, middle, last = (1, *space.shape)[-4:]
    if first < min(middle, last):
        return ImageShape(middle, last, frames * first, channels_first=True, frames=frames)
    return ImageShape(first, middle, frames * last, channels_first=False, frames=frames)


def is_custom(torso: str) -> bool:
    return ":" in torso


def convolved_shape(
    torso: str, space: gymnasium.Space, settings: NetworkSettings
) -> ImageShape | None:
    """Returns the image that `torso` sees in this leaf of an observation space, if it sees one."""
    shape = image_shape(space, settings.stacked_images)
    if shape is None or torso not in SMALLEST_SIDE:
        return None
    return shape if min(shape.height, shape.width) >= SMALLEST_SIDE[torso] else None


def choose_torso(observation_space: gymnasium.Space, settings: NetworkSettings) -> str:
    """Returns the torso, with "auto" resolved. Raises UserError if it cannot read the space."""
    leaves = [part.space for part in parts_of(observation_space)]
    if is_custom(settings.torso):
        check_name(settings.torso, "torso")
        return settings.torso
    if settings.torso == "auto":
        # A matrix of floats is more often a table of features than a picture.
        pictures = [leaf for leaf in leaves if leaf.dtype == np.uint8 or len(leaf.shape or ()) > 2]
        if any(convolved_shape("nature", x, settings) for x in pictures):
            return "nature"
        grids = [leaf for leaf in leaves if _is_small_grid(leaf, settings)]
        return "grid" if any(convolved_shape("grid", x, settings) for x in grids) else "mlp"
    if settings.torso == "mlp" or any(convolved_shape(settings.torso, x, settings) for x in leaves):
        return settings.torso
    for shape in filter(None, (image_shape(leaf, settings.stacked_images) for leaf in leaves)):
        side = SMALLEST_SIDE[settings.torso]
        raise UserError(
            f"--torso={settings.torso} needs an image of at least {side}x{side}, but this one is "
            f"{shape.height}x{shape.width}. Use larger frames, --torso=deep or --torso=mlp."
        )
    raise UserError(
        f"--torso={settings.torso} reads images, but the observation is {observation_space}. "
        "Use --torso=mlp."
    )


class _Layer(NamedTuple):
    parameters: int
    outputs: int  # For one sample.


def training_bytes(
    observation_space: gymnasium.Space,
    action_space: gymnasium.Space,
    settings: NetworkSettings,
    samples: int,
    has_target: bool = False,
) -> int:
    """Returns the memory that training one network needs, to within a factor of about two.

    It leaves out TensorFlow itself, the stored observations, and the layers of a user's torso.

    Args:
        samples: The observations that pass through the network in one gradient step.
        has_target: Whether there is a target network too, as in DQN.
    """
    layers = list(_layers(observation_space, action_space, settings))
    copies = _COPIES_OF_WEIGHTS + has_target
    outputs = [layer.outputs for layer in layers]
    # All outputs are kept for the backward pass, whose own gradients last only for a layer.
    activations = samples * (sum(outputs) + max(outputs))
    return 4 * (copies * sum(layer.parameters for layer in layers) + activations)


def _layers(
    observation_space: gymnasium.Space, action_space: gymnasium.Space, settings: NetworkSettings
) -> Iterator[_Layer]:
    """Follows `PolicyNetwork`, less what is always small: biases, text and the value head."""
    torso = choose_torso(observation_space, settings)
    features = vector = 0
    for _, space in parts_of(observation_space):
        if isinstance(space, spaces.Text):
            continue
        yield _Layer(0, flat_size(space))  # The input, as floats.
        if settings.normalize_observations and isinstance(space, spaces.Box):
            yield _Layer(0, 2 * flat_size(space))  # Its standardised copy and its deviations.
        if shape := convolved_shape(torso, space, settings):
            layers = list(_torso_layers(torso, shape))
            yield from layers
            features += layers[-1].outputs
        elif not is_custom(torso):
            vector += flat_size(space)
    if vector:
        towers = 2 if torso == "mlp" and settings.core == "none" else 1
        for inputs, size in zip((vector, *settings.mlp_sizes), settings.mlp_sizes, strict=False):
            yield _Layer(towers * inputs * size, towers * size)
        features += (vector, *settings.mlp_sizes)[-1]
    actions = sum(flat_size(part.space) for part in parts_of(action_space))
    if settings.core == "lstm":
        gates = 4 * settings.core_size
        # The backward pass keeps each gate's input, output and slope.
        yield _Layer((features + actions + settings.core_size) * gates, 3 * gates)
        features = settings.core_size + (features + actions) * settings.core_skip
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
