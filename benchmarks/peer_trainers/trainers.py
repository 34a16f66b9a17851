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
    torsos: tuple[str, ...] = ("mlp", "nature")  # The networks that it ships.
    on_envpool: bool = False  # Its simulators are then not the ones that the others step.


_ALL_TORSOS = ("mlp", "nature", "deep")
PEERS = {
    "sf-async": Peer("sample-factory", "sf", {"serial": False}, _ALL_TORSOS),
    "sf-serial": Peer("sample-factory", "sf", {"serial": True}, _ALL_TORSOS),
    "sb3-a2c": Peer("stable-baselines3", "sb3", {"algorithm": "a2c"}),
    "sb3-ppo": Peer("stable-baselines3", "sb3", {"algorithm": "ppo"}),
    "rllib": Peer("rllib", "rllib", {}),
    "sbx": Peer("stable-baselines3", "sbx_ppo", {}),
    "sb3-envpool": Peer("stable-baselines3", "sb3_envpool", {}, on_envpool=True),
    "rl-games-envpool": Peer("rl-games", "rl_games_envpool", {}, _ALL_TORSOS, on_envpool=True),
}

LABELS = {
    "impala-float32": "impala, float32",
    OURS: "impala",
    "impala-native": "impala, Gymnasium's vector CartPole",
    "impala-envpool": "impala on EnvPool",
    "limit": "Limit, float32",
    "limit-bfloat16": "Limit, bfloat16",
    "sf-async": "Sample Factory, asynchronous",
    "sf-serial": "Sample Factory, serial",
    "sb3-a2c": "Stable-Baselines3 A2C",
    "sb3-ppo": "Stable-Baselines3 PPO",
    "sbx": "SBX PPO",
    "rllib": "RLlib IMPALA",
    "sb3-envpool": "Stable-Baselines3 A2C on EnvPool",
    "rl-games-envpool": "rl_games PPO on EnvPool",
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


def our_flags(workload: Workload) -> dict[str, Any]:
    """Returns the flags that give our trainer the common work."""
    flags = {
        "level_name": workload.level,
        "algorithm": "impala",
        "num_actors": workload.environments,
        "batch_size": workload.environments,
        "unroll_length": workload.unroll,
        "num_action_repeats": workload.action_repeat,
        "sticky_actions": 0,  # As the peers are set up.
        "torso": workload.torso,
        "core": "lstm" if workload.torso == "deep" else "none",
        "optimizer": "adam",
        "normalize_observations": "false",
        "total_environment_frames": 10**10,
    }
    if workload.frame is None:
        return flags | {"mlp_sizes": ",".join(map(str, MLP_SIZES)), "native_vector_env": "false"}
    return flags | {"height": workload.frame[0], "width": workload.frame[1]}


def our_variants(workload: Workload, has_bfloat16: bool = False) -> dict[str, dict[str, Any]]:
    """Returns the flags of our rows. `OURS` leaves the precision to the trainer."""
    flags = our_flags(workload)
    variants = {OURS: flags}
    batched = flags | {"native_vector_env": "true"}
    if workload.frame is None:
        variants["impala-envpool"] = batched | {"level_name": f"envpool:{workload.level}"}
    elif has_bfloat16:
        variants["impala-float32"] = flags | {"precision": "float32"}
    if workload.level == "CartPole-v1":
        variants["impala-native"] = batched
    return variants


def limits(workload: Workload, has_bfloat16: bool) -> dict[str, dict[str, Any]]:
    """Returns the flags for limit.py, by row."""
    precisions = {"limit": "float32"}
    if workload.frame and has_bfloat16:
        precisions["limit-bfloat16"] = "bfloat16"
    return {row: our_flags(workload) | {"precision": name} for row, name in precisions.items()}


def candidates(name: str, workload: Workload, cores: int) -> list[dict[str, Any]]:
    """Returns the layouts of workers and threads that a peer's sweep tries, the likeliest first."""
    # Powers of two divide the environments evenly, with two for each worker to alternate between.
    many = min(2 ** (cores.bit_length() - 1), workload.environments // 2)
    few = max(many // 2, 1)
    images = workload.frame is not None
    threads, other_threads = (cores, 1) if images else (1, cores)
    if name == "sf-async":
        layouts = [
            {"workers": many, "splits": 1 if images else 2, "batched": True},
            {"workers": few, "splits": 2, "batched": True},
            {"workers": many, "splits": 2 if images else 1, "batched": not images},
        ]
    elif name == "sf-serial":
        alone = {"workers": 1, "splits": 1, "batched": True, "threads": cores}
        layouts = [alone, alone | ({"batched": False} if images else {"threads": 1})]
    elif name == "sb3-a2c":
        # SubprocVecEnv takes a process for each environment, which only slow simulators repay.
        alone = {"subprocesses": False, "threads": threads}
        is_slow = images or workload.is_continuous
        layouts = [alone, alone | ({"subprocesses": True} if is_slow else {"threads": cores})]
    elif name == "sbx":  # XLA sizes its own thread pool.
        layouts = [{"subprocesses": False}, *([{"subprocesses": True}] if images else [])]
    elif PEERS[name].on_envpool:
        first = {"threads": threads, "env_threads": cores}
        second = first | ({"threads": other_threads} if images else {"env_threads": 1})
        layouts = [first, second]
        if name == "rl-games-envpool":
            eager = {"compile": False}
            layouts = [first | {"compile": True}, first | eager, second | eager]
    else:
        layouts = [
            {"runners": few if images else many, "threads": max(cores - few, 1)},
            {"runners": 0, "threads": threads},
            {"runners": many if images else few, "threads": few},
        ]
    return [layout for index, layout in enumerate(layouts) if layout not in layouts[:index]]
