"""Seeded random trajectories, for timing and checking an update without environments."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from impala.networks.policy_network import PolicyNetwork
from impala.specs.trajectory import Decision, Nest, Step, Trajectory

_WORDS = ("pick", "the", "red", "blue", "hat", "room")


def random_batch(
    agent: PolicyNetwork, space: gymnasium.Space, unroll_length: int, batch_size: int, seed: int = 0
) -> Trajectory:
    """Returns tensors as a uniform policy might record them, with episode ends and time limits."""
    random = np.random.default_rng(seed)
    shape = (unroll_length + 1, batch_size)
    truncated = random.random(shape) < 0.1
    truncated[1:] &= ~truncated[:-1]
    valid = np.concatenate([np.ones_like(truncated[:1]), ~truncated[:-1]])
    terminated = (random.random(shape) < 0.1) & valid & ~truncated
    uniform = agent.actions.distribution(
        tf.zeros([(shape[0] + 1) * batch_size, agent.actions.size]), tf.zeros([1, 0], tf.bool)
    )
    draws = uniform.sample(tf.constant([seed, 0]))
    actions, draws, log_probabilities = tf.nest.map_structure(
        lambda flat: tf.reshape(flat, [-1, batch_size, *flat.shape[1:]]),
        (agent.actions.for_environment(draws), draws, uniform.log_probability(draws)),
    )
    observation = tf.nest.map_structure(
        lambda flat: tf.reshape(flat, [*shape, *flat.shape[1:]]),
        agent.prepare(_observations(space, shape[0] * shape[1], random)),
    )
    steps = Step(
        observation=observation,
        last_action=tf.nest.map_structure(lambda part: part[:-1], actions),
        reward=random.standard_normal(shape, np.float32) * valid,
        first=terminated | ~valid,
        terminated=terminated,
        truncated=truncated,
        valid=valid,
        action_mask=np.zeros((*shape, 0), bool),
        level=np.zeros(shape, np.int32),
    )
    decisions = Decision(
        action=tf.nest.map_structure(lambda part: part[1:], draws),
        log_probability=log_probabilities[1:],
        policy=np.zeros(shape, np.int32),
        version=np.zeros(shape, np.int64),
    )
    state = tf.nest.map_structure(
        lambda zeros: random.uniform(-0.5, 0.5, zeros.shape).astype(np.float32),
        agent.initial_state(batch_size),
    )
    return tf.nest.map_structure(tf.convert_to_tensor, Trajectory(state, steps, decisions))


def _observations(space: gymnasium.Space, count: int, random: np.random.Generator) -> Nest:
    if isinstance(space, spaces.Dict):
        return {key: _observations(child, count, random) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_observations(child, count, random) for child in space)
    if isinstance(space, spaces.Text):
        return [" ".join(random.choice(_WORDS, random.integers(6))) for _ in range(count)]
    if isinstance(space, spaces.Discrete):
        return space.start + random.integers(space.n, size=count)
    if not isinstance(space, spaces.Box):
        space.seed(int(random.integers(2**31)))
        return np.stack([space.sample() for _ in range(count)])
    if space.dtype == np.uint8:
        return random.integers(256, size=(count, *space.shape), dtype=np.uint8)
    return random.standard_normal((count, *space.shape)).astype(space.dtype)
