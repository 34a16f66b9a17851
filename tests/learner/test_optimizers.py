import numpy as np
import pytest
import tensorflow as tf

from impala.config.schema import Config
from impala.learner.optimizers import OPTIMIZERS


def distances(gradients, **settings):
    """Returns how far a weight has fallen after each gradient."""
    config, weight = Config(**settings), tf.Variable([0.0])
    optimizer = OPTIMIZERS[config.optimizer]({"w": weight}, config)
    result = []
    for gradient in gradients:
        rate = tf.constant(config.learning_rate)
        optimizer.apply({"w": tf.constant([gradient])}, rate, tf.constant(True))
        result.append(-weight.numpy()[0])
    return result


def test_rmsprop_moves_as_tensorflow_1_does():
    expected = [0.00090309, 0.00179454, 0.00267491]
    assert distances([2.0, 2.0, 2.0]) == pytest.approx(expected, rel=1e-5)


def test_rmsprop_with_momentum():
    mean_square, step, steps = 1.0, 0.0, []
    for gradient in (2, -1, 3):
        mean_square = 0.99 * mean_square + 0.01 * gradient**2
        step = 0.9 * step + 0.00048 * gradient / np.sqrt(mean_square + 0.1)
        steps.append(step)
    assert distances([2.0, -1.0, 3.0], momentum=0.9) == pytest.approx(np.cumsum(steps), rel=1e-5)


def test_adam_follows_the_paper():
    m, v, steps = 0.0, 0.0, []
    for t, gradient in enumerate((2, -1, 3), 1):
        m, v = 0.8 * m + 0.2 * gradient, 0.9 * v + 0.1 * gradient**2
        steps.append(0.00048 * m / (1 - 0.8**t) / (np.sqrt(v / (1 - 0.9**t)) + 0.5))
    settings = {"optimizer": "adam", "adam_beta1": 0.8, "adam_beta2": 0.9, "adam_epsilon": 0.5}
    assert distances([2.0, -1.0, 3.0], **settings) == pytest.approx(np.cumsum(steps), rel=1e-5)
