"""Trains with RL Zoo's settings, until frozen weights reach the target or a budget is spent.

The job's name is a level. Options: `algorithm`, `sbx`, `cap_seconds`, and perhaps `target`,
`frames`, `greedy`, and `settings` in place of the Zoo's. It writes a test.json like ours.
"""

import argparse
import json
import math
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
import rl_zoo3
import torch
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import sync_envs_normalization

from peer_trainers.job import Job

_EPISODES, _TRAINING_EPISODES = 100, 10
_GROWTH = 1.2  # Of the training time, from one test to the next.
_UNTUNED = {"policy": "MlpPolicy", "n_timesteps": 1e7}


class Validation(BaseCallback):
    """Once training episodes average the target, frozen weights must confirm it.

    Ours waits for 100 episodes. A peer that plays few would then be found late, so it waits for
    fewer, and its failed tests are not on the clock.
    """

    def __init__(self, job: Job, manager: ExperimentManager) -> None:
        super().__init__()
        self._options, self._manager = job.options, manager
        self._started = time.monotonic()
        self._returns: list[float] = []
        self._due = self.uncounted_seconds = 0.0
        self.scores: list[float] = []

    def play(self) -> list[float]:
        environments = self._manager.create_envs(20, eval_env=True, no_log=True)
        if self.model.get_vec_normalize_env():
            sync_envs_normalization(self.training_env, environments)
        # Its most favourable protocol is the Zoo's own, which is greedy outside MiniGrid.
        greedy = self._options.get("greedy", self._manager.deterministic_eval)
        found = evaluate_policy(
            self.model, environments, _EPISODES, greedy, False, None, None, True
        )
        return list(map(float, found[0]))  # type: ignore[index]

    def _on_step(self) -> bool:
        ended = [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        self._returns += ended
        target = self._options.get("target", math.inf)
        seconds = time.monotonic() - self._started - self.uncounted_seconds
        is_due = ended and seconds >= self._due
        if is_due and np.mean(self._returns[-_TRAINING_EPISODES:]) >= target:
            self._due = _GROWTH * seconds
            if np.mean(scores := self.play()) >= target:
                self.scores = scores
            else:
                self.uncounted_seconds = time.monotonic() - self._started - seconds
        return not self.scores and seconds < self._options["cap_seconds"]


def published_settings(level: str, algorithm: str) -> dict[str, Any]:
    path = Path(rl_zoo3.__file__).parent / "hyperparams" / f"{algorithm}.yml"
    tuned = yaml.safe_load(path.read_text())
    return tuned.get(level) or tuned.get(level.replace("-v5", "-v4")) or _UNTUNED


def main() -> None:
    job = Job.from_command_line()
    level, options, folder = job.name, job.options, Path(job.folder)
    algorithm = options["algorithm"]
    # On a small MLP, handing work to other threads costs more than the work.
    torch.set_num_threads(job.cores if algorithm == "sac" else 1)
    if options["sbx"]:
        import jax
        import sbx

        # The Zoo's settings name PyTorch's activation, which SBX cannot call.
        rl_zoo3.exp_manager.nn = SimpleNamespace(ReLU=jax.nn.relu)
        rl_zoo3.ALGOS[algorithm] = getattr(sbx, algorithm.upper())
    if level.startswith("MinAtar"):
        import minatar.gym

        minatar.gym.register_envs()
    elif ":" in level:
        gymnasium.register("Own-v0", level)
        level = "Own-v0"
    config = folder / "settings.yml"
    config.write_text(
        yaml.safe_dump({level: options.get("settings") or published_settings(level, algorithm)})
    )
    manager = ExperimentManager(
        argparse.Namespace(),
        algorithm,
        level,
        job.folder,
        n_timesteps=int(options.get("frames", 0)),
        eval_freq=-1,
        seed=job.seed,
        verbose=0,
        config=str(config),
    )
    model, _ = manager.setup_experiment()
    validation = Validation(job, manager)
    model.learn(manager.n_timesteps, callback=[*manager.callbacks, validation], log_interval=None)
    ended = time.time() - validation.uncounted_seconds
    scores = validation.scores or validation.play()
    result = {
        "mean": np.mean(scores),
        "standard_error": np.std(scores, ddof=1) / len(scores) ** 0.5,
    }
    test = {"frames": model.num_timesteps, "ended": ended, "levels": {level: result}}
    (folder / "test.json").write_text(json.dumps(test))


if __name__ == "__main__":
    main()
