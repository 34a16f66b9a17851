import numpy as np
import tensorflow as tf

from impala.learner.popart import PopArt


def test_statistics_follow_each_level_and_outputs_stay_as_they_were():
    random = np.random.default_rng(0)
    w, b = (tf.Variable(random.standard_normal(shape, np.float32)) for shape in ((5, 3), 3))
    popart, inputs = PopArt(w, b, rate=0.01), random.standard_normal((7, 5))

    def values():
        mean, deviation = popart.scale(tf.range(3))
        return (inputs @ w.numpy() + b.numpy()) * deviation.numpy() + mean.numpy()

    before = values()
    levels = np.tile([0, 1, 2, 1], (50, 1))
    counted = np.tile([True, True, False, False], (50, 1))
    for _ in range(300):
        targets = random.normal([0.5, 3000, 9, 9], [0.1, 200, 9, 9], (50, 4))
        popart.update(tf.constant(targets, tf.float32), levels, counted)

    mean, deviation = popart.scale(tf.range(3))
    np.testing.assert_allclose(mean, [0.5, 3000, 0], rtol=0.02)
    assert 0.09 < deviation[0] < 0.13 and 190 < deviation[1] < 260 and deviation[2] == 1
    np.testing.assert_allclose(values(), before, atol=0.02)
