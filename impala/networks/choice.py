"""Decides which torso reads an observation space. No TensorFlow, so it can refuse early."""

import gymnasium
import numpy as np

from impala.config import Config
from impala.errors import UserError
from impala.networks.spaces import image_shape
from impala.spaces import parts_of
from impala.user_code import check_name

VALUE_HEAD = "baseline"  # Begins the name of every weight that only the learner needs.

# The shortest side that leaves a convolutional torso at least one output pixel.
SMALLEST_SIDE = {"shallow": 20, "nature": 36, "deep": 1, "board": 7}


def is_custom(torso: str) -> bool:
    return ":" in torso


def convolves(torso: str, space: gymnasium.Space) -> bool:
    """Returns whether `torso` reads this leaf of an observation space as an image."""
    shape = image_shape(space)
    if shape is None or torso not in SMALLEST_SIDE:
        return False
    return min(shape.height, shape.width) >= SMALLEST_SIDE[torso]


def choose_torso(observation_space: gymnasium.Space, config: Config) -> str:
    """Returns `config.torso` with "auto" resolved. Raises UserError if it cannot read the space."""
    leaves = [part.space for part in parts_of(observation_space)]
    if is_custom(config.torso):
        check_name(config.torso, "torso")
        return config.torso
    if config.torso == "auto":
        # A matrix of floats is more often a table of features than a picture.
        pictures = [leaf for leaf in leaves if leaf.dtype == np.uint8 or len(leaf.shape or ()) == 3]
        return "nature" if any(convolves("nature", leaf) for leaf in pictures) else "mlp"
    if config.torso == "mlp" or any(convolves(config.torso, leaf) for leaf in leaves):
        return config.torso
    for shape in filter(None, map(image_shape, leaves)):
        side = SMALLEST_SIDE[config.torso]
        raise UserError(
            f"--torso={config.torso} needs an image of at least {side}x{side}, but this one is "
            f"{shape.height}x{shape.width}. Use larger frames, --torso=deep or --torso=mlp."
        )
    raise UserError(
        f"--torso={config.torso} reads images, but the observation is {observation_space}. "
        "Use --torso=mlp."
    )
