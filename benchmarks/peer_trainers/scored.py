"""Tasks that train with their defaults, and are then scored in test mode."""

import json
import math
import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from peer_trainers import venvs
from peer_trainers.job import Job
from peer_trainers.process_tree import CHECKOUT, RunError
from peer_trainers.results import Record, available_cores
from peer_trainers.suite import CONTINUOUS, HERE, SUITE
from peer_trainers.trainers import our_command

Scores = dict[str, float]

ZOO = "rl-zoo"  # The package of these peers.
ZOO_PEERS = {
    "zoo-ppo": {"algorithm": "ppo", "sbx": False},
    "zoo-sbx-ppo": {"algorithm": "ppo", "sbx": True},
    "zoo-sbx-sac": {"algorithm": "sac", "sbx": True},
}

_SIMPLE_GETS = [f"craft_get_{item}" for item in ("wood", "grass", "iron", "rock")]
# At 10M frames, from google/dopamine's baselines/atari/data: Rainbow on Qbert, and otherwise IQN.
_DOPAMINE = {"Pong": "15.2", "Breakout": "103", "Boxing": "89.5", "Qbert": "5,354"}
_LEARNED = 0.5  # Of a `make` task, in which random play scores under 0.05.


class Scored(NamedTuple):
    flags: Record
    test_flags: Record
    read: Callable[[Record], Scores]  # From the `levels` of test.json.
    target: str
    peers: Mapping[str, Record] = {}  # The options of drivers/zoo.py for each.


def _mean(levels: Record) -> Scores:
    (level,) = levels.values()
    return {"mean": level["mean"], "standard error": level["standard_error"]}


def _losses_by_seat(levels: Record) -> Scores:
    (level,) = levels.values()
    seats = level["opponents"]["random"]["seats"]
    return {
        f"losses as {s}, %": 100 * own["losses"] / len(own["returns"]) for s, own in seats.items()
    }


def _records(levels: Record) -> Scores:
    (level,) = levels.values()
    return {
        f"{outcome} against {name}, %": 100 * record[outcome] / len(record["returns"])
        for name, record in level["opponents"].items()
        for outcome in ("wins", "losses")
    }


def _craft(levels: Record) -> Scores:
    made = [level["mean"] for name, level in levels.items() if "_make_" in name]
    return {
        "simple get tasks": fmean(levels[name]["mean"] for name in _SIMPLE_GETS),
        "make tasks learned": sum(mean > _LEARNED for mean in made),
        "all tasks": fmean(level["mean"] for level in levels.values()),
    }


_GAMES = {"test_num_episodes": 400}
_CRAFT = {"test_num_episodes": 100}, _craft, "get above 0.8; 3 make tasks"
_HALF_CRAFT = {"level_name": "craft", "total_environment_frames": 8e6}
_EACH_EPISODE_DRAWS = {"progress_signal": "random", "actors_same_task": "false"}
_HUNDRED = {"test_num_episodes": 100}


def _to_target(level: str, unit: float = 1, **flags: object) -> Scored:
    target = SUITE[level] * unit
    flags = {"level_name": level, "target_return": target, **flags}
    return Scored(flags, _HUNDRED, _mean, f"{target:g}")


def _against_the_zoo(level: str) -> Scored:
    names = [name for name in ZOO_PEERS if level in CONTINUOUS or "sac" not in name]
    return _to_target(level)._replace(peers={name: {"target": SUITE[level]} for name in names})


def _same_ppo(level: str) -> Scored:
    """Our PPO and Stable-Baselines3's with identical settings, for as many frames."""
    ours = {"level_name": level, "algorithm": "ppo", "total_environment_frames": 2e5}
    ours |= {"num_actors": 32, "batch_size": 32, "unroll_length": 64, "epochs": 10}
    ours |= {"minibatches": 8, "learning_rate_schedule": "constant", "entropy_cost": 0}
    ours |= {"baseline_cost": 1, "bounds_cost": 0, "initial_log_deviation": 0}
    theirs = {"policy": "MlpPolicy", "n_envs": 32, "n_steps": 64, "batch_size": 256}
    options = {"settings": theirs | {"n_timesteps": 2e5}, "greedy": False}
    return Scored(ours, _HUNDRED, _mean, "the peer's", {"zoo-ppo": options})


SUITE_TASKS = {level.removeprefix(f"{HERE}:"): _against_the_zoo(level) for level in SUITE}
SCORED = {
    **SUITE_TASKS,
    **{
        f"pendulum-{name}": _to_target("Pendulum-v1", unit, env_wrappers=f"{HERE}:{name}")
        for name, unit in (
            ("large_rewards", 1e4),
            ("small_rewards", 1e-3),
            ("shifted_observations", 1),
            ("slow", 1),
        )
    },
    "pendulum-slow_no_replay": _to_target(
        "Pendulum-v1", env_wrappers=f"{HERE}:slow", replayed_unrolls=0
    ),
    "hopper-same_ppo": _same_ppo("Hopper-v5"),
    "lander-same_ppo": _same_ppo("LunarLander-v3"),
    "lander-high_cost": _to_target("LunarLander-v3", step_cost="high"),
    "cartpole-replay": _to_target("CartPole-v1", algorithm="impala", replayed_unrolls=7),
    **{
        f"{name}-sac": Scored(
            {"level_name": level, "algorithm": "sac", "total_environment_frames": frames},
            _HUNDRED | {"greedy": "true"},
            _mean,
            "the peer's",
            {"zoo-sbx-sac": {"frames": frames}},
        )
        for name, level, frames in (
            ("pendulum", "Pendulum-v1", 2e4),
            ("cheetah", "HalfCheetah-v5", 3e5),
        )
    },
    **{
        f"cartpole-{name}": _to_target("CartPole-v1", algorithm=name)
        for name in ("impala", "ppo", "actor_critic", "reinforce", "dqn")
    },
    **{
        f"doom-{name}": Scored(
            {"level_name": "doom_basic", "algorithm": name}, _HUNDRED, _mean, "70"
        )
        for name in ("ppo", "dqn")
    },
    **{
        f"atari-{game}": Scored(
            {"level_name": f"ALE/{game}-v5", "total_environment_frames": 1e7},
            {"test_num_episodes": 32},
            _mean,
            reference,
        )
        for game, reference in _DOPAMINE.items()
    },
    "rps": Scored(
        {"level_name": "pettingzoo:classic/rps-v2", "opponents": "constant:0"}, {}, _mean, "14"
    ),
    "tictactoe": Scored(
        {"level_name": "pettingzoo:classic/tictactoe-v3"},
        {"test_num_episodes": 2000},
        _losses_by_seat,
        "under 3% each",
    ),
    "pommerman": Scored({"level_name": "pommerman_one_vs_one"}, _GAMES, _records, "80% of still"),
    "craft": Scored({"level_name": "craft"}, *_CRAFT),
    "craft-teacher": Scored(_HALF_CRAFT, *_CRAFT),
    "craft-uniform": Scored(_HALF_CRAFT | _EACH_EPISODE_DRAWS, *_CRAFT),
    "exchange": Scored({"level_name": "exchange"}, _GAMES, _mean, "above 20"),
    "exchange-control": Scored(
        {"level_name": "exchange", "env_kwargs": "{phi: 0, market_seed: SEED}"},
        {"test_num_episodes": 100},
        _mean,
        "not above 0",
    ),
}


def measure(task: Scored, folder: Path, seed: int, cap_seconds: float, follow: bool) -> Record:
    """With `follow`, a run that has a target then trains for as many frames again."""
    started = time.monotonic()
    flags = {name: str(value).replace("SEED", str(seed)) for name, value in task.flags.items()}
    flags |= {"logdir": folder, "seed": seed, "max_seconds": cap_seconds}
    reached = "Reached the target" in _run(our_command(flags).arguments)
    seconds = time.monotonic() - started
    _run(our_command(task.test_flags | {"logdir": folder, "mode": "test"}).arguments)
    test = json.loads((folder / "test.json").read_text())
    scores = task.read(test["levels"])
    if follow and "target_return" in flags:
        scores["gain kept, %"] = 100 * _share_kept(folder, test["frames"], scores["mean"])
    return {"seconds": seconds, "frames": test["frames"], "scores": scores, "reached": reached}


def _share_kept(folder: Path, frames: int, score: float) -> float:
    """Trains on, and places the worst 100 episodes in a row between the first 100 and `score`."""
    flags = {"logdir": folder, "target_return": "none", "stop_at_frames": 2 * frames}
    _run(our_command(flags).arguments)
    episodes = list(map(json.loads, (folder / "episodes.jsonl").read_text().splitlines()))
    first = np.mean([one["return"] for one in episodes[:100]])
    # A window that reaches back before the target would count learning as a loss.
    later = [one["return"] for one in episodes if one["frames"] > frames]
    worst = np.lib.stride_tricks.sliding_window_view(later, min(100, len(later))).mean(1).min()
    return float((worst - first) / (score - first))


def measure_peer(
    task: Scored, peer: str, folder: Path, seed: int, cap_seconds: float, venv_folder: Path
) -> Record:
    options = ZOO_PEERS[peer] | task.peers[peer] | {"cap_seconds": cap_seconds}
    job = Job(task.flags["level_name"], str(folder), seed, available_cores(), True, options)
    started = time.time()
    python = str(venvs.python(venv_folder, ZOO))
    _run([python, "-m", "peer_trainers.drivers.zoo", job.argument()])
    test = json.loads((folder / "test.json").read_text())
    seconds, scores = test["ended"] - started, task.read(test["levels"])
    reached = scores["mean"] >= options.get("target", math.inf)
    return {"seconds": seconds, "frames": test["frames"], "scores": scores, "reached": reached}


def _run(arguments: Sequence[str]) -> str:
    environment = os.environ | {"PYTHONPATH": f"{CHECKOUT}{os.pathsep}{CHECKOUT / 'benchmarks'}"}
    finished = subprocess.run(
        arguments, cwd=CHECKOUT, env=environment, capture_output=True, text=True
    )
    if finished.returncode:
        raise RunError(f"exited with status {finished.returncode}:\n{finished.stderr[-2000:]}")
    return finished.stdout + finished.stderr
