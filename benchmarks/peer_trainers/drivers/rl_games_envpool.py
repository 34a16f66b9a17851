"""Trains with rl_games on EnvPool until killed. Options: `threads`, `env_threads`, `compile`.

Its PPO with one epoch of one minibatch does the common work.
"""

import os
import sys
from pathlib import Path
from typing import Any

import torch
from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner

from peer_trainers.drivers import envpools
from peer_trainers.job import Job
from peer_trainers.journal import Journal
from peer_trainers.workloads import DEEP_CHANNELS, DEEP_WIDTH, MLP_SIZES, NATURE, Workload

_DEFAULT = {"name": "default"}
_GAUSSIAN = {
    "mu_activation": "None",
    "sigma_activation": "None",
    "mu_init": _DEFAULT,
    "sigma_init": {"name": "const_initializer", "val": 0},
    "fixed_sigma": True,
}


class Progress(AlgoObserver):
    def __init__(self, job: Job) -> None:
        self._journal, self._steps = Journal(job.folder), 0

    def after_init(self, algo: Any) -> None:
        print(algo.observation_space, algo.model, flush=True)

    def after_print_stats(self, frame: int, epoch_num: int, total_time: float) -> None:
        if frame > self._steps:  # It is called twice for an update.
            self._steps = frame
            self._journal.update(frame)


def network(workload: Workload) -> dict[str, Any]:
    def mlp(units: list[int], activation: str) -> dict[str, Any]:
        return {"units": units, "activation": activation, "initializer": _DEFAULT}

    if workload.torso == "mlp":
        return {"name": "actor_critic", "separate": True, "mlp": mlp(list(MLP_SIZES), "tanh")}
    if workload.torso == "deep":
        return {
            "name": "resnet_actor_critic",
            "cnn": {"permute_input": False, "conv_depths": list(DEEP_CHANNELS)},
            "mlp": mlp([DEEP_WIDTH], "relu"),
            "rnn": {"name": "lstm", "units": DEEP_WIDTH, "layers": 1},
        }
    layers = [
        {"filters": channels, "kernel_size": size, "strides": stride, "padding": 0}
        for channels, size, stride in NATURE
    ]
    cnn = {"type": "conv2d", "activation": "relu", "initializer": _DEFAULT, "convs": layers}
    return {
        "name": "actor_critic",
        "separate": False,
        "cnn": cnn | {"permute_input": False},
        "mlp": mlp([512], "relu"),
    }


def parameters(job: Job) -> dict[str, Any]:
    workload = job.workload
    name, options = envpools.task(job)
    if workload.is_continuous:
        algorithm, model, space = (
            "a2c_continuous",
            "continuous_a2c_logstd",
            {"continuous": _GAUSSIAN},
        )
    else:
        algorithm, model, space = "a2c_discrete", "discrete_a2c", {"discrete": None}
    config = {
        "name": job.name,
        "train_dir": job.folder,
        "device": "cpu",
        "torch_compile": job.options["compile"],
        "print_stats": False,
        "save_best_after": sys.maxsize,
        "env_name": "envpool",
        "env_config": {"env_name": name, "env_type": "gymnasium", **options},
        "num_actors": workload.environments,
        "horizon_length": workload.unroll,
        "seq_length": workload.unroll,
        "minibatch_size": workload.batch_steps,
        "mini_epochs": 1,
        "normalize_input": False,
        "normalize_advantage": False,
        "reward_shaper": {},
        "learning_rate": 3e-4,
        "lr_schedule": None,
        "gamma": 0.99,
        "tau": 0.95,
        "e_clip": 0.2,
        "clip_value": False,
        "critic_coef": 1,
        "entropy_coef": 0.01,
        "bounds_loss_coef": 0.0,
        "truncate_grads": True,
        "grad_norm": 0.5,
    }
    return {
        "seed": job.seed,
        "torch_threads": job.options["threads"],
        "algo": {"name": algorithm},
        "model": {"name": model},
        "network": network(workload) | {"space": space},
        "config": config,
    }


def main() -> None:
    job = Job.from_command_line()
    # Compiled kernels would otherwise go with the run's temporary folder. Those cached for
    # one vector width give NaNs at another.
    cache = Path(sys.prefix, "inductor", torch.backends.cpu.get_cpu_capability())
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    runner = Runner(Progress(job))
    runner.load({"params": parameters(job)})
    runner.run({"train": True})


if __name__ == "__main__":
    main()
