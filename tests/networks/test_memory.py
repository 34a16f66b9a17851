import pytest
from gymnasium import spaces

from impala.config.schema import Config
from impala.networks.architecture import training_bytes
from impala.networks.policy_network import PolicyNetwork
from tests.networks.helpers import VECTOR, image, lab

NINE = spaces.Discrete(9)


@pytest.mark.parametrize(
    ("space", "actions", "settings"),
    [
        (lab(72, 96), NINE, {"torso": "deep", "core": "lstm"}),
        (lab(72, 96), NINE, {"torso": "shallow", "core": "lstm", "core_size": 64}),
        (image(4, 64, 64, 3), NINE, {}),
        (image(4, 36, 36, 3), NINE, {"stacked_images": False}),
        (image(11, 11, 18), NINE, {"torso": "board"}),
        (image(10, 10, 4), NINE, {"torso": "grid"}),
        (spaces.Dict(a=image(36, 36), b=spaces.Discrete(5000)), NINE, {}),
        (VECTOR, spaces.Box(-1, 1, (3000,)), {"mlp_sizes": (32, 256)}),
        (VECTOR, NINE, {"core": "lstm"}),
    ],
)
def test_the_estimate_holds_six_copies_of_the_real_weights(space, actions, settings):
    config = Config(**{"torso": "auto", "core": "none", **settings})
    weights = PolicyNetwork(space, actions, config).named_weights().values()
    count = sum(weight.shape.num_elements() for weight in weights)
    assert training_bytes(space, actions, config, 0) == pytest.approx(6 * 4 * count, rel=0.1)
    assert training_bytes(space, actions, config, 0, has_target=True) == pytest.approx(
        7 * 4 * count, rel=0.1
    )


def test_each_sample_adds_its_activations():
    config, space = Config(torso="nature", core="none"), image(84, 84, 4)
    outputs = [84 * 84 * 4, 20 * 20 * 32, 9 * 9 * 64, 7 * 7 * 64, 512, 9]
    added = training_bytes(space, NINE, config, 100) - training_bytes(space, NINE, config, 0)
    assert added == 100 * 4 * (sum(outputs) + max(outputs))


@pytest.mark.parametrize(
    ("space", "torso", "parameters"),
    [
        (image(20_000_000), "mlp", 2 * 20_000_000 * 64),
        (image(2000, 2000, 3), "nature", 246 * 246 * 64 * 512),
    ],
)
def test_huge_networks_are_measured_without_being_built(space, torso, parameters):
    needed = training_bytes(space, NINE, Config(torso=torso, core="none"), 1)
    assert needed == pytest.approx(6 * 4 * parameters, rel=0.01)
