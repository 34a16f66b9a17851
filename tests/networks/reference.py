"""The networks written plainly, from named weights, with none of the speed tricks."""

import numpy as np
import tensorflow as tf

STRIDES = {"shallow": (4, 2), "nature": (4, 2, 1)}


def torso(weights, kind, images, name="torso"):
    """Returns the features of [N, H, W, C] uint8 images."""

    def convolve(x, path, stride=1, padding="SAME"):
        kernel, bias = weights[f"{name}/{path}/w"], weights[f"{name}/{path}/b"]
        return tf.nn.conv2d(x, kernel, stride, padding) + bias

    x = tf.cast(images, tf.float32) / 255
    if kind == "deep":
        for i in range(3):
            x = tf.nn.max_pool2d(convolve(x, f"section_{i}/conv"), 3, 2, "SAME")
            for j in range(2):
                inner = convolve(tf.nn.relu(x), f"section_{i}/block_{j}/conv_0")
                x += convolve(tf.nn.relu(inner), f"section_{i}/block_{j}/conv_1")
    else:
        for i, stride in enumerate(STRIDES[kind]):
            x = tf.nn.relu(convolve(x, f"conv_{i}", stride, "VALID"))
    x = tf.reshape(tf.nn.relu(x), [len(images), -1])
    return tf.nn.relu(x @ tf.transpose(weights[f"{name}/linear/w"]) + weights[f"{name}/linear/b"])


def linear(weights, name, x):
    return x @ weights[f"{name}/w"] + weights[f"{name}/b"]


def lstm_step(weights, name, x, hidden, cell):
    gates = x @ weights[f"{name}/w_input"] + hidden @ weights[f"{name}/w_hidden"]
    i, f, g, o = tf.split(gates + weights[f"{name}/b"], 4, axis=1)
    cell = tf.sigmoid(f) * cell + tf.sigmoid(i) * tf.tanh(g)
    return tf.sigmoid(o) * tf.tanh(cell), cell


def instruction(weights, name, ids):
    """Returns the LSTM's output at the last word of each row of [N, W] ids."""
    outputs = []
    for row in np.asarray(ids):
        hidden = cell = tf.zeros([1, 64])
        for word in row[row > 0]:
            embedded = weights[f"{name}/embedding"][word - 1 : word]
            hidden, cell = lstm_step(weights, f"{name}/lstm", embedded, hidden, cell)
        outputs.append(hidden)
    return tf.concat(outputs, 0)


def lab_agent(weights, kind, steps, state, reward_scale, core_skip):
    """Returns the logits and baselines of the recurrent agent on (frame, instruction) steps."""
    (frames, ids), (hidden, cell) = steps.observation, state
    logits, baselines = [], []
    for t in range(len(frames)):
        keep = 1 - tf.cast(steps.first[t], tf.float32)[:, None]
        parts = [
            torso(weights, kind, frames[t], "torso/0"),
            keep * tf.clip_by_value(steps.reward[t] * reward_scale, -1, 1)[:, None],
            keep * tf.one_hot(steps.last_action[t], weights["policy/b"].shape[0]),
            instruction(weights, "instruction/1", ids[t]),
        ]
        hidden, cell = lstm_step(weights, "core", tf.concat(parts, 1), hidden * keep, cell * keep)
        read = tf.concat([hidden, *parts], 1) if core_skip else hidden
        logits.append(linear(weights, "policy", read))
        baselines.append(linear(weights, "baseline", read)[:, 0])
    return tf.stack(logits), tf.stack(baselines)
