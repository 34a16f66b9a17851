"""Refuses settings that do not fit each other, the levels or the machine. No TensorFlow."""

import collections
import math
from collections.abc import Iterable, Sequence

import gymnasium
from gymnasium.spaces import Box, Discrete

from impala.config.schema import FIELDS, GAMES, REPLAY, Config, settings_with
from impala.config.user_code import check_name
from impala.environments.families import Levels, expand, settings_of_other_families
from impala.errors import UserError
from impala.networks.architecture import NetworkSettings, choose_torso, training_bytes
from impala.runs import machine
from impala.specs.frames import overlap_axis
from impala.specs.spaces import Spaces, parts_of
from impala.workers.step_buffer import RowLayout

_TO_SAVE_MEMORY = {
    "unrolls": "Lower --num_actors, --batch_size or --unroll_length.",
    "network": "Shrink the observation, as with --env_wrappers, or lower --batch_size, "
    "--unroll_length or the network's sizes.",
    "replay": "Lower --replay_size.",
}


def refuse_contradictions(config: Config) -> None:
    if config.mode != "train":
        return
    if config.video:
        raise UserError("--video records a test. Pass it with --mode=test.")
    if config.output:
        raise UserError("--output is for a test or an export. Training writes in --logdir.")
    if config.checkpoint.lower() != "latest" and not config.init_from:
        raise UserError(
            "Training resumes from the latest checkpoint. To go on from another, pass "
            "--init_from=THIS_RUN with --checkpoint and a new --logdir."
        )
    if config.eval_levels and not config.eval_every:
        raise UserError("--eval_levels needs --eval_every, the frames between evaluations.")
    if config.deterministic and config.forced_policy_lag:
        raise UserError("--deterministic fixes the lag at one update. Drop --forced_policy_lag.")
    if not config.actors_same_task and config.progress_signal != "random":
        raise UserError("--actors_same_task=false needs --progress_signal=random.")


def refuse_what_levels_lack(config: Config, levels: Levels) -> None:
    """Refuses settings that these levels would silently ignore."""
    family, level = levels.family, config.level_name
    unused = [] if family.is_game else settings_with(group=GAMES.title)
    unused += settings_of_other_families(family)
    unused += ["eval_levels", "info_keys"] if family.is_game else []
    for name in unused:
        if not config.is_default(name):
            raise UserError(f"--{name} would have no effect on {level}. Leave it out.")
    if config.mode == "train" and config.progress_signal != "none" and len(levels.names) < 2:
        raise UserError(f"A teacher picks among levels, and {level} is only one. Give a list.")


def refuse_what_the_algorithm_lacks(config: Config, spaces: Iterable[Spaces]) -> None:
    algorithm = config.algorithm
    if config.batch_size % config.num_devices:
        raise UserError(
            f"A batch of {config.batch_size} unrolls does not split among {config.num_devices} "
            "devices. Change --batch_size."
        )
    if ":" in algorithm:
        return check_name(algorithm, "algorithm")
    for name, field in FIELDS.items():
        owners = field.metadata["algorithms"]
        if owners and algorithm not in owners and not config.is_default(name):
            named = " or ".join(owners)
            raise UserError(f"--{name} is for --algorithm={named}, not {algorithm}. Leave it out.")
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
    if algorithm == "sac":
        _check_sac(config, list(spaces))
    if algorithm in REPLAY.algorithms:
        _check_replay_of_steps(config)


def refuse_what_memory_lacks(config: Config, layouts: Sequence[RowLayout]) -> None:
    """`layouts` has each policy's rows, over all workers."""
    length = config.unroll_length + 1
    replays_steps = config.algorithm in REPLAY.algorithms
    samples = 2 * config.replay_batch_size if replays_steps else length * config.batch_size
    if config.algorithm == "appo":
        # Besides a minibatch's gradient, it runs all samples forwards, which needs about a third.
        samples = samples * (1 + config.replayed_unrolls) // min(config.minibatches, 3)
    replay_size = config.replay_size if replays_steps or config.replayed_unrolls else 0
    samples //= config.minibatches if config.algorithm == "ppo" else 1
    network = config.select(NetworkSettings)
    needs: collections.Counter[str] = collections.Counter()
    for layout in layouts:
        observation, action, _ = layout.spaces
        # Every row's unroll, and the batches being filled, queued, staged and trained on.
        # Free slots add half as much again.
        unrolls = (layout.total_rows or layout.rows) + 4 * config.batch_size
        needs["unrolls"] += length * unrolls * layout.bytes_in_a_row() * 3 // 2
        # A GPU holds the activations in its own memory.
        on_cpu = 0 if machine.has_gpu_device() else samples
        needs["network"] += training_bytes(observation, action, network, on_cpu, replays_steps)
        needs["replay"] += replay_size * _new_bytes_in_a_step(observation)
    if (needed := needs.total()) > (memory := machine.memory_bytes()):
        ((largest, size),) = needs.most_common(1)
        raise UserError(
            f"This run needs {needed / 2**30:,.1f} GiB of memory, and has {memory / 2**30:,.1f}. "
            f"The {largest} would take {size / 2**30:,.1f}. {_TO_SAVE_MEMORY[largest]}"
        )


def _check_dqn(config: Config, spaces: list[Spaces]) -> None:
    for own in spaces:
        if not isinstance(own.action, Discrete):
            is_doom = expand(config.level_name)[1].name == "doom"
            raise UserError(
                f"DQN picks one of several actions, but {config.level_name} takes {own.action}. "
                f"Use {'--doom_actions=single, or ' * is_doom}--algorithm=ppo or impala."
            )


def _check_sac(config: Config, spaces: list[Spaces]) -> None:
    for own in spaces:
        action = own.action
        if not (isinstance(action, Box) and action.dtype.kind == "f" and action.is_bounded()):
            raise UserError(
                f"SAC needs a Box of floats with finite bounds, but {config.level_name} takes "
                f"{action}. Use --algorithm=appo."
            )
        if choose_torso(own.observation, config.select(NetworkSettings)) != "mlp":
            raise UserError("SAC's critics read vectors. Use --torso=mlp, or --algorithm=appo.")


def _check_replay_of_steps(config: Config) -> None:
    if config.core != "none":
        name = config.algorithm.upper()
        raise UserError(f"{name} replays single steps, which an LSTM cannot read. Use --core=none.")
    if config.replay_start > config.replay_size:
        raise UserError(
            f"A replay of {config.replay_size:,} steps never reaches the {config.replay_start:,} "
            "at which learning starts. Raise --replay_size, or lower --replay_start."
        )


def _new_bytes_in_a_step(space: gymnasium.Space) -> int:
    total = 0
    for part in parts_of(space):
        shape, dtype = part.space.shape or (), part.space.dtype
        axis = overlap_axis(shape, dtype)
        total += math.prod(shape) * dtype.itemsize // (1 if axis is None else shape[axis])
    return total
