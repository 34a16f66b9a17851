import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from impala.networks.encoder import CLIP, Normalizer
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
