"""Torsos as users write them. Use them as `tests.toy_torsos:Name`."""

import sonnet as snt
import tensorflow as tf


class OneHotTorso(snt.Module):
    def __init__(self):
        super().__init__()
        self.mlp = snt.nets.MLP([16], activation=tf.tanh, activate_final=True)

    def __call__(self, observation):
        return self.mlp(tf.reshape(tf.one_hot(observation, 2), [-1, 4]))


class KerasTorso(snt.Module):
    def __init__(self):
        super().__init__()
        self.dense = tf.keras.layers.Dense(16, "tanh")

    def __call__(self, observation):
        return self.dense(tf.reshape(tf.one_hot(observation, 2), [-1, 4]))


class SteepTorso(snt.Module):
    """Its output is finite, and its gradient is not."""

    def __call__(self, observation):
        if not hasattr(self, "zero"):
            self.zero = tf.Variable(0.0)
        return observation + tf.sqrt(self.zero)


class FlatTorso(snt.Module):
    def __call__(self, observation):
        return tf.reshape(observation, [-1])


class FixedBatchTorso(snt.Module):
    def __call__(self, observation):
        return tf.reshape(observation, [observation.shape[0], -1])


class LearnerKiller(snt.Module):
    """Fails in the backward pass, which only the learner runs."""

    def __call__(self, observation):
        if not hasattr(self, "gain"):
            self.gain = tf.Variable(1.0)

        def fail(_):
            raise MemoryError("the learner broke")

        @tf.custom_gradient
        def trap(values):
            return values, lambda g: tf.reshape(tf.numpy_function(fail, [g], g.dtype), tf.shape(g))

        return trap(observation * self.gain)
