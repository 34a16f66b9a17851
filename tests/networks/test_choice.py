import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from impala.config.schema import FIELDS, Config
from impala.errors import UserError
from impala.networks.architecture import choose_torso, input_scale
from tests.networks.helpers import VECTOR, image, lab


@pytest.mark.parametrize(
    ("space", "torso"),
    [
        (image(84, 84, 4), "nature"),
        (image(4, 84, 84), "nature"),
        (image(36, 36), "nature"),
        (image(4, 64, 64, 3), "nature"),
        (spaces.Tuple([spaces.Box(0, 1, (4, 3, 64, 64)), VECTOR]), "nature"),
        (image(4, 8, 8, 3), "mlp"),
        (lab(72, 96), "nature"),
        (image(35, 84, 3), "mlp"),
        (image(128), "mlp"),
        (spaces.Box(0, 1, (50, 50), np.float32), "mlp"),
        (spaces.Dict(a=VECTOR, b=spaces.Discrete(3)), "mlp"),
    ],
)
def test_auto_is_nature_for_large_enough_images(space, torso):
    assert choose_torso(space, Config(torso="auto")) == torso


@pytest.mark.parametrize(
    ("space", "torso", "scale"),
    [
        (spaces.Box(0, 10, (7, 7, 3), np.uint8), "grid", 1),
        (spaces.Box(0, 1, (10, 10, 4), bool), "grid", 1),
        (spaces.Box(0, 11, (4, 4), np.uint8), "mlp", 1),
        (image(32, 32, 3), "grid", 1 / 255),
        (spaces.Box(0, 10, (40, 40), np.uint8), "nature", 1 / 10),
        (image(35, 84, 3), "mlp", 1 / 255),
        (spaces.Box(0, 1, (10, 10), np.float32), "mlp", 1),
    ],
)
def test_a_small_grid_is_convolved_and_keeps_its_codes(space, torso, scale):
    config = Config(torso="auto", small_grids=True)
    assert (choose_torso(space, config), input_scale(space, config)) == (torso, scale)


def test_a_grid_is_read_as_before_in_a_run_that_lacks_the_setting():
    grid, config = spaces.Box(0, 10, (7, 7, 3), np.uint8), Config(torso="auto")
    assert not FIELDS["small_grids"].metadata["if_not_stored"]
    assert (choose_torso(grid, config), input_scale(grid, config)) == ("mlp", 1 / 10)


@pytest.mark.parametrize(
    ("space", "torso", "message"),
    [
        (VECTOR, "deep", "reads images.*--torso=mlp"),
        (image(35, 84, 3), "nature", "at least 36x36.*35x84"),
        (image(3, 19, 30), "shallow", "at least 20x20.*19x30"),
    ],
)
def test_a_torso_that_cannot_read_the_space_is_refused(space, torso, message):
    with pytest.raises(UserError, match=message):
        choose_torso(space, Config(torso=torso))


def test_choosing_and_estimating_do_not_import_tensorflow():
    code = "import sys, impala.networks.architecture; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
