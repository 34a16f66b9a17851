"""Who takes part in the benchmarks, and the command that starts each."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from peer_trainers import venvs
from peer_trainers.job import Job
from peer_trainers.process_tree import Command
from peer_trainers.workloads import MLP_SIZES, Workload

OURS = "impala"


class Peer(NamedTuple):
    package: str  # A key of venvs.REQUIREMENTS.
    driver: str
    options: dict[str, Any]


PEERS = {
    "sf-async": Peer("sample-factory", "sf", {"serial": False}),
    "sf-serial": Peer("sample-factory", "sf", {"serial": True}),
    "sb3-a2c": Peer("stable-baselines3", "sb3", {"algorithm": "a2c"}),
    "sb3-ppo": Peer("stable-baselines3", "sb3", {"algorithm": "ppo"}),
    "rllib": Peer("rllib", "rllib", {}),
}

LABELS = {
    OURS: "impala",
    "impala-float32": "impala, float32",
    "impala-native": "impala, Gymnasium's vector CartPole",
    "limit": "Limit",
    "sf-async": "Sample Factory, asynchronous",
    "sf-serial": "Sample Factory, serial",
    "sb3-a2c": "Stable-Baselines3 A2C",
    "sb3-ppo": "Stable-Baselines3 PPO",
    "rllib": "RLlib IMPALA",
}


def peer_command(
    name: str, job: Job, venv_folder: Path, ray_wrapper: Sequence[str] = (), guarded: bool = False
) -> Command:
    """`guarded` says that this process is under such a wrapper already."""
    peer = PEERS[name]
    if peer.package == "rllib" and not (ray_wrapper or guarded):
        raise ValueError("Ray contacts outside addresses unless a wrapper confines it.")
    job = job._replace(options=peer.options | job.options)
    python = str(venvs.python(venv_folder, peer.package))
    arguments = [python, "-m", f"peer_trainers.drivers.{peer.driver}", job.argument()]
    return Command(arguments, ray_wrapper if peer.package == "rllib" else ())


def our_command(flags: dict[str, Any], program: Sequence[str] = ("-m", "impala.train")) -> Command:
    return Command([sys.executable, *program, *(f"--{key}={flags[key]}" for key in flags)])


def our_variants(workload: Workload) -> dict[str, dict[str, Any]]:
    """Returns the flags for the common work: the compared entry, then one reported apart."""
    flags = {
        "level_name": workload.level,
        "num_actors": workload.environments,
        "batch_size": workload.environments,
        "unroll_length": workload.unroll,
        "num_action_repeats": workload.action_repeat,
        "sticky_actions": 0,  # As the peers are set up.
        "core": "none",
        "optimizer": "adam",
        "normalize_observations": "false",
        "total_environment_frames": 10**10,
    }
    if workload.frame is None:
        flags |= {"torso": "mlp", "mlp_sizes": ",".join(map(str, MLP_SIZES))}
        return {
            OURS: flags | {"native_vector_env": "false"},
            "impala-native": flags | {"native_vector_env": "true"},
        }
    flags |= {"torso": "nature", "height": workload.frame[0], "width": workload.frame[1]}
    return {OURS: flags, "impala-float32": flags | {"precision": "float32"}}


def candidates(name: str, workload: Workload, cores: int) -> list[dict[str, Any]]:
    """Returns the layouts of workers and threads that a peer's sweep tries."""
    # Powers of two divide the environments evenly, with two for each worker to alternate between.
    many = min(2 ** (cores.bit_length() - 1), workload.environments // 2)
    few = max(many // 2, 1)
    images = workload.frame is not None
    if name == "sf-async":
        layouts = [
            {"workers": few, "splits": 2, "batched": True},
            {"workers": many, "splits": 1, "batched": True},
            {"workers": many, "splits": 2, "batched": not images},
        ]
    elif name == "sf-serial":
        alone = {"workers": 1, "splits": 1, "batched": True, "threads": cores}
        layouts = [alone, alone | ({"batched": False} if images else {"threads": 1})]
    elif name == "sb3-a2c":
        # SubprocVecEnv takes a process for each environment, which only slow simulators repay.
        alone = {"subprocesses": False, "threads": cores}
        layouts = [alone, alone | ({"subprocesses": True} if images else {"threads": 1})]
    else:
        layouts = [
            {"runners": 0, "threads": cores if images else 1},
            {"runners": few, "threads": max(cores - few, 1)},
            {"runners": many, "threads": few},
        ]
    return [layout for index, layout in enumerate(layouts) if layout not in layouts[:index]]
