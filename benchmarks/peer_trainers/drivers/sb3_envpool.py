"""Trains with Stable-Baselines3 on EnvPool until killed. Options: `threads`, `env_threads`."""

from typing import Any

import envpool
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv

from peer_trainers.drivers import envpools, sb3
from peer_trainers.job import Job


class PoolAsVecEnv(VecEnv):
    """Leaves resets to EnvPool's next step, which is quicker than the call that SB3 expects."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        super().__init__(len(pool), pool.observation_space, pool.action_space)
        self._infos: list[dict[str, Any]] = [{}] * self.num_envs

    def reset(self) -> np.ndarray:
        return self._pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._pool.send(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, _ = self._pool.recv()
        return observations, rewards, terminated | truncated, self._infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._pool, attr_name)] * self.num_envs

    def close(self) -> None:
        self._pool.close()

    def _unsupported(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("A pool has no single environments.")

    set_attr = env_method = env_is_wrapped = _unsupported


def main() -> None:
    job = Job.from_command_line()
    torch.set_num_threads(job.options["threads"])
    name, options = envpools.task(job)
    pool = envpool.make_gymnasium(name, num_envs=job.workload.environments, **options)
    sb3.train(job, sb3.common_model(job, PoolAsVecEnv(pool)))


if __name__ == "__main__":
    main()
