import numpy as np
import pytest
import tensorflow as tf

from impala.networks.distributions import Categorical


def test_a_mask_applies_to_samples_probabilities_and_entropy():
    logits = tf.tile(tf.math.log([[1.0, 100.0, 3.0]]), [4000, 1])
    policy = Categorical(logits, tf.tile([[True, False, True]], [4000, 1]))
    actions = policy.sample(tf.constant([1, 2]))

    shares = np.bincount(actions, minlength=3) / 4000
    assert shares[1] == 0
    assert shares[2] == pytest.approx(0.75, abs=0.03)
    expected = np.where(actions == 2, 0.75, 0.25)
    np.testing.assert_allclose(np.exp(policy.log_probability(actions)), expected, rtol=1e-5)
    np.testing.assert_allclose(policy.entropy(), 0.562335, rtol=1e-5)


def test_the_seed_fixes_the_draw():
    policy = Categorical(tf.zeros([64, 5]))
    first, again, other = (policy.sample(tf.constant([1, i], tf.int64)) for i in (2, 2, 3))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_broken_logits_still_give_an_action_in_range():
    logits = tf.constant([[np.nan] * 3, [-np.inf] * 3, [np.inf] * 3])
    assert set(Categorical(logits).sample(tf.constant([1, 2])).numpy()) <= {0, 1, 2}
