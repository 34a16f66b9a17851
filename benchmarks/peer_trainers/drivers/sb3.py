"""Trains with Stable-Baselines3 until killed.

Options: `threads`, and `subprocesses` for the common work or `algorithm` for published settings.
"""

from collections.abc import Callable
from typing import Any

import gymnasium
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

from peer_trainers.drivers.bare import make_bare
from peer_trainers.job import Job
from peer_trainers.journal import Journal
from peer_trainers.workloads import MLP_SIZES

_FOREVER = 10**12
_DOOM_REWARD_SCALE = 0.01


class Progress(BaseCallback):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._journal = Journal(job.folder)

    def _on_rollout_start(self) -> None:
        # Rollouts and updates alternate, so every step so far has just been trained on.
        if self.model.num_timesteps:
            self._journal.update(self.model.num_timesteps)

    def _on_step(self) -> bool:
        if self._job.published:
            frames = self.num_timesteps * self._job.workload.action_repeat
            for info in self.locals["infos"]:
                if "episode" in info:
                    self._journal.episode(frames, float(info["episode"]["r"]))
        return True


def make_environment(job: Job) -> gymnasium.Env:
    # Simulators are imported on demand, to keep them out of the others' start-up and memory.
    workload = job.workload
    if job.name == "pong":
        import ale_py
        from stable_baselines3.common.atari_wrappers import AtariWrapper

        gymnasium.register_envs(ale_py)
        return AtariWrapper(
            gymnasium.make(workload.level, frameskip=1, repeat_action_probability=0)
        )
    if job.name == "doom":
        from peer_trainers.drivers.doom import make_doom

        return make_doom((60, 80) if job.published else workload.frame, workload.action_repeat)
    return make_bare(workload.level)


def common_environments(job: Job) -> VecEnv:
    factories = [lambda: make_environment(job)] * job.workload.environments
    if job.options["subprocesses"]:
        # By default every one of the workers would import torch again.
        environments = SubprocVecEnv(factories, start_method="fork")
    else:
        environments = DummyVecEnv(factories)
    return VecFrameStack(environments, 4) if job.name == "pong" else environments


def common_settings(job: Job) -> dict[str, Any]:
    return {
        "policy": "CnnPolicy" if job.workload.frame else "MlpPolicy",
        "n_steps": job.workload.unroll,
        "ent_coef": 0.01,
        "policy_kwargs": None if job.workload.frame else {"net_arch": list(MLP_SIZES)},
        "seed": job.seed,
    }


def common_model(job: Job, environments: VecEnv) -> BaseAlgorithm:
    return A2C(env=environments, use_rms_prop=False, **common_settings(job))


def published_model(job: Job) -> BaseAlgorithm:
    if job.name == "doom":
        # ViZDoom's examples/python/learning_stable_baselines3.py (0be8573): PPO's defaults with
        # 32 environments, 128 steps, 60x80 frames and rewards / 100. Monitor sees raw rewards.
        environments = make_vec_env(
            lambda: make_environment(job),
            32,
            wrapper_class=lambda inner: gymnasium.wrappers.TransformReward(
                inner, lambda reward: reward * _DOOM_REWARD_SCALE
            ),
        )
        # The network that its MultiInputPolicy builds for a screen.
        network = {"features_extractor_kwargs": {"features_dim": 256}, "net_arch": [64, 64]}
        return PPO("CnnPolicy", environments, n_steps=128, policy_kwargs=network, seed=job.seed)
    environments = make_vec_env(lambda: make_environment(job), 8)
    if job.options["algorithm"] == "a2c":
        # RL Baselines3 Zoo, hyperparams/a2c.yml (02846e4), CartPole-v1.
        return A2C("MlpPolicy", environments, ent_coef=0.0, seed=job.seed)
    # RL Baselines3 Zoo, hyperparams/ppo.yml (00128b5), CartPole-v1.
    return PPO(
        "MlpPolicy",
        environments,
        n_steps=32,
        batch_size=256,
        gae_lambda=0.8,
        gamma=0.98,
        n_epochs=20,
        ent_coef=0.0,
        learning_rate=falling(0.001, steps=100_000),
        clip_range=falling(0.2, steps=100_000),
        seed=job.seed,
    )


def falling(initial: float, steps: int) -> Callable[[float], float]:
    """Falls to 0 over the published budget. The run plays on, so its mean return can catch up."""
    return lambda remaining: initial * max(0.0, 1 - (1 - remaining) * _FOREVER / steps)


def train(job: Job, model: BaseAlgorithm) -> None:
    print(model.observation_space, model.action_space, model.policy, flush=True)
    model.learn(_FOREVER, callback=Progress(job), log_interval=None)


def main() -> None:
    job = Job.from_command_line()
    torch.set_num_threads(job.options["threads"])
    train(
        job, published_model(job) if job.published else common_model(job, common_environments(job))
    )


if __name__ == "__main__":
    main()
