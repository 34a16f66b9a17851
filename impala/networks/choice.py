"""The torsos' sizes, and which one reads a space. No TensorFlow, so it can refuse early."""

import gymnasium
import numpy as np

from impala.config import Config
from impala.errors import UserError
from impala.networks.spaces import ImageShape, image_shape
from impala.spaces import parts_of
from impala.user_code import check_name

VALUE_HEAD = "baseline"  # Begins the name of every weight that only the learner needs.

# The shortest side that leaves a convolutional torso at least one output pixel.
SMALLEST_SIDE = {"shallow": 20, "nature": 36, "deep": 1, "board": 7}

# (channels, kernel size, stride) of each convolution, then the width of the linear layer.
STRIDED = {
    "shallow": (((16, 8, 4), (32, 4, 2)), 256),  # Espeholt et al. 2018, figure 3
    "nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),  # Mnih et al. 2015
    "board": (((32, 3, 1), (32, 3, 1), (32, 3, 1)), 128),  # A cell is a pixel.
}
DEEP_CHANNELS = (16, 32, 32)
DEEP_WIDTH = 256


def is_custom(torso: str) -> bool:
    return ":" in torso


def convolved_shape(torso: str, space: gymnasium.Space, config: Config) -> ImageShape | None:
    """Returns the image that `torso` sees in this leaf of an observation space, if it sees one."""
    shape = image_shape(space, config.stacked_images)
    if shape is None or torso not in SMALLEST_SIDE:
        return None
    return shape if min(shape.height, shape.width) >= SMALLEST_SIDE[torso] else None


def choose_torso(observation_space: gymnasium.Space, config: Config) -> str:
    """Returns `config.torso` with "auto" resolved. Raises UserError if it cannot read the space."""
    leaves = [part.space for part in parts_of(observation_space)]
    if is_custom(config.torso):
        check_name(config.torso, "torso")
        return config.torso
    if config.torso == "auto":
        # A matrix of floats is more often a table of features than a picture.
        pictures = [leaf for leaf in leaves if leaf.dtype == np.uint8 or len(leaf.shape or ()) > 2]
        return "nature" if any(convolved_shape("nature", x, config) for x in pictures) else "mlp"
    if config.torso == "mlp" or any(convolved_shape(config.torso, x, config) for x in leaves):
        return config.torso
    for shape in filter(None, (image_shape(leaf, config.stacked_images) for leaf in leaves)):
        side = SMALLEST_SIDE[config.torso]
        raise UserError(
            f"--torso={config.torso} needs an image of at least {side}x{side}, but this one is "
            f"{shape.height}x{shape.width}. Use larger frames, --torso=deep or --torso=mlp."
        )
    raise UserError(
        f"--torso={config.torso} reads images, but the observation is {observation_space}. "
        "Use --torso=mlp."
    )
