"""Tasks that have no peer: each trains with its preset, and is then scored in test mode."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from peer_trainers.process_tree import CHECKOUT, RunError
from peer_trainers.results import Record
from peer_trainers.trainers import our_command

Scores = dict[str, float]

_SIMPLE_GETS = [f"craft_get_{item}" for item in ("wood", "grass", "iron", "rock")]
_LEARNED = 0.5  # Of a `make` task, in which random play scores under 0.05.


class Scored(NamedTuple):
    flags: Record
    test_flags: Record
    read: Callable[[Record], Scores]  # From the `levels` of test.json.
    target: str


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
SCORED = {
    **{
        f"cartpole-{name}": Scored(
            {"level_name": "CartPole-v1", "algorithm": name, "target_return": 475},
            _HUNDRED,
            _mean,
            "475",
        )
        for name in ("ppo", "actor_critic", "reinforce", "dqn")
    },
    **{
        f"doom-{name}": Scored(
            {"level_name": "doom_basic", "algorithm": name}, _HUNDRED, _mean, "70"
        )
        for name in ("ppo", "dqn")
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


def measure(task: Scored, folder: Path, seed: int, cap_seconds: float) -> Record:
    started = time.monotonic()
    flags = {name: str(value).replace("SEED", str(seed)) for name, value in task.flags.items()}
    _run(flags | {"logdir": folder, "seed": seed, "max_seconds": cap_seconds})
    seconds = time.monotonic() - started
    _run(task.test_flags | {"logdir": folder, "mode": "test"})
    test = json.loads((folder / "test.json").read_text())
    return {"seconds": seconds, "frames": test["frames"], "scores": task.read(test["levels"])}


def _run(flags: Record) -> None:
    arguments = our_command(flags).arguments
    finished = subprocess.run(arguments, cwd=CHECKOUT, capture_output=True, text=True)
    if finished.returncode:
        raise RunError(f"exited with status {finished.returncode}:\n{finished.stderr[-2000:]}")
