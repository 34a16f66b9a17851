"""Trains with RLlib's IMPALA until killed. Options: `runners` and the learner's `threads`."""

import functools
from typing import Any

import gymnasium
import ray
import torch
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.impala.torch.impala_torch_learner import IMPALATorchLearner
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.atari_wrappers import NormalizedImageEnv, wrap_atari_for_new_api_stack
from ray.tune.registry import register_env

from peer_trainers.drivers.bare import make_bare
from peer_trainers.job import Job
from peer_trainers.journal import Journal
from peer_trainers.workloads import MLP_SIZES, NATURE, Workload


class CountingLearner(IMPALATorchLearner):
    """Reports each update as it ends.

    RLlib's own counter arrives many updates late, and includes the masked row that is added to
    every piece of an episode for bootstrapping.
    """

    def build(self) -> None:
        super().build()
        self._journal = Journal(self.config.learner_config_dict["folder"])
        self._steps_trained = 0
        print(self.module, flush=True)

    def compute_loss_for_module(self, *, batch: dict[str, Any], **kwargs: Any) -> torch.Tensor:
        self._steps_trained += int(batch[Columns.LOSS_MASK].sum())
        return super().compute_loss_for_module(batch=batch, **kwargs)

    def after_gradient_based_update(self, **kwargs: Any) -> None:
        super().after_gradient_based_update(**kwargs)
        self._journal.update(self._steps_trained)


def make_environment(job: Job, _config: Any) -> gymnasium.Env:
    # Simulators are imported on demand, to keep them out of the others' start-up and memory.
    workload = job.workload
    if job.name == "pong":
        import ale_py

        gymnasium.register_envs(ale_py)
        game = gymnasium.make(workload.level, frameskip=1, repeat_action_probability=0)
        return wrap_atari_for_new_api_stack(game, dim=workload.frame[0], framestack=None)
    if job.name == "doom":
        from peer_trainers.drivers.doom import make_doom

        return NormalizedImageEnv(make_doom(workload.frame, workload.action_repeat))
    return make_bare(workload.level)


def network(workload: Workload) -> DefaultModelConfig:
    if workload.frame is None:
        return DefaultModelConfig(
            fcnet_hiddens=list(MLP_SIZES), fcnet_activation="tanh", vf_share_layers=False
        )
    # RLlib's encoder has no dense layer; a convolution over the whole map is the same function.
    sides = workload.frame
    for _, kernel, stride in NATURE:
        sides = tuple((side - kernel) // stride + 1 for side in sides)
    filters = [[*layer, "valid"] for layer in (*NATURE, (512, sides, 1))]
    return DefaultModelConfig(conv_filters=filters, conv_activation="relu", vf_share_layers=True)


def configure(job: Job) -> IMPALAConfig:
    workload, runners = job.workload, job.options["runners"]
    config = (
        IMPALAConfig()
        .environment(job.name)
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=workload.environments // max(runners, 1),
            rollout_fragment_length=workload.unroll,
        )
        .learners(
            num_learners=0,
            learner_class=CountingLearner,
            learner_config_dict={"folder": job.folder},
        )
        .training(
            train_batch_size_per_learner=workload.batch_steps,
            num_epochs=1,
            # The default of 0 spins, which takes a core and the interpreter lock from the learner.
            timeout_s_sampler_manager=0.05,
        )
        .rl_module(model_config=network(workload))
        .debugging(seed=job.seed)
    )
    if job.name == "pong":
        # Stacking in connectors sends each frame to the learner once.
        config.env_runners(
            env_to_module_connector=lambda *_, **__: FrameStackingEnvToModule(num_frames=4)
        )
        config.learners(learner_connector=lambda *_, **__: FrameStackingLearner(num_frames=4))
    return config


def main() -> None:
    job = Job.from_command_line()
    torch.set_num_threads(job.options["threads"])
    ray.init(
        address="local", num_cpus=job.cores, include_dashboard=False, _node_ip_address="127.0.0.1"
    )
    register_env(job.name, functools.partial(make_environment, job))
    algorithm = configure(job).build_algo()
    while True:
        algorithm.train()


if __name__ == "__main__":
    main()
