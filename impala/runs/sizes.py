"""Fits the sizes that a user left alone to those that they chose, and to the machine."""

import math

from impala.config import Config
from impala.environments.families import expand
from impala.runs import fleet, hardware

_SHORTEST_UNROLL = 16
_ENGINE_BYTES = 600 * 2**20  # One DeepMind Lab process, on its largest levels.
_MEMORY_FOR_ENGINES = 0.7
_SHARE_OF_EXPLORATION = 0.2


def for_new_run(config: Config, given: Config, preset: Config) -> Config:
    chosen = given.given()
    if "exploration_frames" not in chosen and config.algorithm == "dqn":
        most = math.ceil(_SHARE_OF_EXPLORATION * config.total_environment_frames)
        config = config.replace(exploration_frames=min(config.exploration_frames, most))
    follows_machine = not (config.deterministic or fleet.has_fleet(config))
    if "num_actors" not in chosen and follows_machine and _has_engines(config):
        most = max(1, int(_MEMORY_FOR_ENGINES * hardware.memory_bytes() / _ENGINE_BYTES))
        config = config.replace(num_actors=min(config.num_actors, most))
    return with_batches_for_actors(config, given, preset)


def with_batches_for_actors(config: Config, given: Config, before: Config) -> Config:
    """Keeps the policy lag as it was `before`, if there are now over twice as many actors.

    Batches get wider, and unrolls shorter, so that a frame budget still has some updates.
    """
    chosen = given.given()
    # DQN learns from old steps anyway.
    if "batch_size" in chosen or config.mode != "train" or config.algorithm == "dqn":
        return config
    if config.num_actors <= 2 * before.num_actors:
        return config
    lag = max(1, before.num_actors / before.batch_size)  # In updates.
    parts = config.num_devices * (config.minibatches if config.algorithm == "ppo" else 1)
    batch_size = parts * math.ceil(config.num_actors / lag / parts)
    length = config.unroll_length
    # An LSTM's gradient and REINFORCE's return reach only as far as the unroll does.
    if "unroll_length" not in chosen and config.core == "none" and config.algorithm != "reinforce":
        length = max(min(length, _SHORTEST_UNROLL), length * config.batch_size // batch_size)
    return config.replace(batch_size=batch_size, unroll_length=length)


def engines_beside(training: int) -> int:
    """Returns how many engines an evaluation may start while those of training are open."""
    room = int(0.9 * hardware.memory_bytes() / _ENGINE_BYTES) - training
    return min(training, max(2, room))


def _has_engines(config: Config) -> bool:
    return expand(config.level_name)[1].one_per_process
