import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

from impala.config.schema import Config
from impala.networks.encoder import CLIP, Encoder, Normalizer
from impala.networks.layers import WeightStore


def test_it_standardises_by_all_that_it_was_shown():
    space = Box(-np.inf, np.inf, (2,))
    normalizer = Normalizer(WeightStore(0), "normalizer", space, tf.float32, epsilon=1e-6)
    values = np.random.default_rng(0).normal([1000, 0], [5, 0.1], (90, 2)).astype(np.float32)
    values[:, 0].sort()  # So that the pieces differ.
    for piece in np.split(values, [10, 15]):
        normalizer.observe(tf.constant(piece), tf.constant(True))
    normalizer.observe(tf.fill([4, 2], np.nan), tf.constant(False))

    expected = (values - values.mean(0)) / values.std(0)
    np.testing.assert_allclose(normalizer(tf.constant(values)), expected, atol=1e-3)
    assert normalizer(tf.constant([[0.0, 9.0]])).numpy().tolist() == [[-CLIP, CLIP]]


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_a_learners_batch_of_images_is_standardised_exactly_as_an_actors(dtype):
    images = np.random.default_rng(0).integers(256, size=(256, 84, 84, 4), dtype=np.uint8)
    space = Box(0, 255, images.shape[1:], np.uint8)
    normalizer = Normalizer(WeightStore(0), "normalizer", space, dtype, epsilon=1)
    normalizer.observe(tf.constant(images[:3]), tf.constant(True))
    pieces = [normalizer(tf.constant(piece)) for piece in np.split(images, 8)]
    whole = tf.function(normalizer, autograph=False).get_concrete_function(tf.constant(images))
    assert "PartitionedCall" in {op.type for op in whole.graph.get_operations()}
    assert (whole(tf.constant(images)).numpy() == np.concatenate(pieces)).all()


@pytest.mark.parametrize(
    ("torso", "shape", "cell_axes"),
    [
        ("grid", (7, 8, 3), (2, 3)),
        ("grid", (3, 7, 8), (3, 4)),
        ("grid", (2, 7, 8, 3), (3, 4)),
        ("grid", (2, 3, 7, 8), (4, 5)),
        ("grid", (7, 8), ()),  # A table, whose columns may have units of their own.
        ("board", (7, 8, 3), ()),
    ],
)
def test_the_cells_of_a_grid_share_the_statistics_of_their_channel(torso, shape, cell_axes):
    random, store = np.random.default_rng(0), WeightStore(0)
    values = random.normal(random.normal(0, 3, shape), size=(1, 20, *shape)).astype(np.float32)
    settings = Config(normalize_observations=True)
    encoder = Encoder(store, Box(-np.inf, np.inf, shape), torso, settings, tf.float32)
    encoder.observe(tf.constant(values), tf.constant(True))
    for name, statistic in ("mean", np.mean), ("variance", np.var):
        expected = statistic(values, (0, 1, *cell_axes), keepdims=True)[0, 0]
        found = store.variables()[f"normalizer/{name}"].numpy().reshape(shape)
        np.testing.assert_allclose(found, np.broadcast_to(expected, shape), atol=1e-4)
