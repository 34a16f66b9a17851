"""Refuses what an algorithm cannot do, before anything starts. No TensorFlow."""

import math
from collections.abc import Iterable

import gymnasium
from gymnasium.spaces import Discrete

from impala.config import DQN, FIELDS, PPO, Config
from impala.environments.spaces import Spaces
from impala.errors import UserError
from impala.frames import stack_axis
from impala.runs import hardware
from impala.spaces import parts_of
from impala.user_code import check_name

_VTRACE = ("correction", "clip_rho_threshold", "clip_pg_rho_threshold", "popart")
_OWNERS = {
    **dict.fromkeys(_VTRACE, "impala"),
    **{name: "ppo" for name, field in FIELDS.items() if field.metadata["group"] == PPO},
    **{name: "dqn" for name, field in FIELDS.items() if field.metadata["group"] == DQN},
}


def refuse_what_the_algorithm_lacks(config: Config, spaces: Iterable[Spaces]) -> None:
    algorithm = config.algorithm
    if config.batch_size % config.num_devices:
        raise UserError(
            f"A batch of {config.batch_size} unrolls does not split among {config.num_devices} "
            "devices. Change --batch_size."
        )
    if config.num_devices > 1 and algorithm in ("ppo", "dqn"):
        raise UserError(f"{algorithm} learns on one device. Leave out --num_devices.")
    if ":" in algorithm:
        return check_name(algorithm, "algorithm")
    for name, owner in _OWNERS.items():
        if owner != algorithm and getattr(config, name) != FIELDS[name].metadata["default"]:
            raise UserError(f"--{name} is for --algorithm={owner}, not {algorithm}. Leave it out.")
    if config.mode != "train":
        return
    if algorithm == "ppo" and config.batch_size % config.minibatches:
        raise UserError(
            f"A batch of {config.batch_size} unrolls does not split into {config.minibatches} "
            "minibatches. Change --batch_size or --minibatches."
        )
    if algorithm == "reinforce" and config.batch_size < 2:
        raise UserError("REINFORCE compares the unrolls of a batch. Raise --batch_size.")
    if algorithm == "dqn":
        _check_dqn(config, list(spaces))


def _check_dqn(config: Config, spaces: list[Spaces]) -> None:
    for own in spaces:
        if not isinstance(own.action, Discrete):
            raise UserError(
                f"DQN picks one of several actions, but {config.level_name} takes {own.action}. "
                "Use --algorithm=ppo or impala."
            )
    if config.core != "none":
        raise UserError("DQN replays single steps, which an LSTM cannot read. Use --core=none.")
    if config.replay_start > config.replay_size:
        raise UserError(
            f"A replay of {config.replay_size:,} steps never reaches the {config.replay_start:,} "
            "at which learning starts. Raise --replay_size, or lower --replay_start."
        )
    needed = config.replay_size * sum(_new_bytes_in_a_step(own.observation) for own in spaces)
    if needed > (memory := hardware.memory_bytes()):
        raise UserError(
            f"This replay needs {needed / 2**30:,.0f} GiB, and the machine has "
            f"{memory / 2**30:,.0f}. Lower --replay_size."
        )


def _new_bytes_in_a_step(space: gymnasium.Space) -> int:
    total = 0
    for part in parts_of(space):
        shape, dtype = part.space.shape or (), part.space.dtype
        axis = stack_axis(shape, dtype)
        is_stack = axis is not None and shape[axis] != 3  # Three planes are colours.
        total += math.prod(shape) * dtype.itemsize // (shape[axis or 0] if is_stack else 1)
    return total
