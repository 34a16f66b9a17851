"""Seeded random trajectories, for timing and checking an update without environments."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from impala.networks.agent import Agent
from impala.trajectory import Decision, Nest, Step, Trajectory

_WORDS = ("pick", "the", "red", "blue", "hat", "room")


def random_batch(
    agent: Agent, space: gymnasium.Space, unroll_length: int, batch_size: int, seed: int = 0
) -> Trajectory:
    """Returns tensors as a uniform policy might record them, with episode ends and time limits."""
    random = np.random.default_rng(seed)
    shape = (unroll_length + 1, batch_size)
    truncated = random.random(shape) < 0.1
    truncated[1:] &= ~truncated[:-1]
    valid = np.concatenate([np.ones_like(truncated[:1]), ~truncated[:-1]])
    terminated = (random.random(shape) < 0.1) & valid & ~truncated
    actions = random.integers(agent.num_actions, size=(shape[0] + 1, batch_size), dtype=np.int32)
    observation = tf.nest.map_structure(
        lambda flat: tf.reshape(flat, [*shape, *flat.shape[1:]]),
        agent.prepare(_observations(space, shape[0] * shape[1], random)),
    )
    steps = Step(
        observation=observation,
        last_action=actions[:-1],
        reward=random.standard_normal(shape, np.float32) * valid,
        first=terminated | ~valid,
        terminated=terminated,
        truncated=truncated,
        valid=valid,
        action_mask=np.zeros((*shape, 0), bool),
        level=np.zeros(shape, np.int32),
    )
    decisions = Decision(
        action=actions[1:],
        log_probability=np.full(shape, -np.log(agent.num_actions), np.float32),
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
    assert isinstance(space, spaces.Box)
    if space.dtype == np.uint8:
        return random.integers(256, size=(count, *space.shape), dtype=np.uint8)
    return random.standard_normal((count, *space.shape)).astype(space.dtype)
