"""Trains with Sample Factory until killed.

Options: `serial`, its `threads`, a Doom `level`, and for the common work `workers`, `splits` and
`batched`.
"""

import argparse
import functools
import os
import sys
from typing import Any

import gymnasium
import torch
from sample_factory.algo.utils.misc import EPISODIC, LEARNER_ENV_STEPS
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

from peer_trainers.drivers.bare import make_bare
from peer_trainers.job import Job
from peer_trainers.journal import Journal
from peer_trainers.workloads import DEEP_WIDTH, MLP_SIZES

# Sample Factory scales rewards inside the environment, and so its reported returns. It has no
# take_cover, which gets the scale of its other scenario with a reward for each tic.
_DOOM_REWARD_SCALES = {"basic": 0.01, "health_gathering": 0.01, "take_cover": 0.01}
_ARCHITECTURES = {"nature": "convnet_atari", "deep": "resnet_impala"}


def make_environment(
    job: Job, _name: str, cfg: Any, env_config: Any, render_mode: str | None = None
) -> gymnasium.Env:
    # Simulators are imported on demand, to keep them out of the others' start-up and memory.
    if job.name == "pong":
        from ale_py.env import AtariEnv
        from sf_examples.atari.atari_utils import atari_env_by_name, make_atari_env

        # ale-py registers its games only with a newer Gymnasium than Sample Factory allows.
        name = atari_env_by_name("atari_pong").env_id
        if name not in gymnasium.registry:
            settings = {"game": "pong", "frameskip": 1, "repeat_action_probability": 0.0}
            gymnasium.register(name, AtariEnv, kwargs=settings)
        return make_atari_env("atari_pong", cfg, env_config)
    if job.workload.is_doom:
        return make_doom(scenario_of(job), cfg, env_config)
    # Its Gymnasium ends at Hopper-v4, which is the same robot on the same MuJoCo.
    return make_bare(job.workload.level.replace("Hopper-v5", "Hopper-v4"))


def scenario_of(job: Job) -> str:
    return job.options.get("level", job.workload.level).removeprefix("doom_")


def make_doom(scenario: str, cfg: Any, env_config: Any) -> gymnasium.Env:
    """It keeps Sample Factory's own actions and reward shaping."""
    import vizdoom
    from sample_factory.envs.env_wrappers import RewardScalingWrapper
    from sf_examples.vizdoom.doom import doom_utils

    actions = gymnasium.spaces.Discrete(3 if scenario == "take_cover" else 4)
    if scenario == "defend_the_center":
        actions = doom_utils.doom_turn_and_attack_only()
    wrappers = [(RewardScalingWrapper, {"scaling_factor": _DOOM_REWARD_SCALES.get(scenario, 1.0)})]
    if scenario == "health_gathering":
        wrappers.append((doom_utils.DoomGatheringRewardShaping, {}))
    # ViZDoom's scenario file, like everybody else: Sample Factory's copies differ from it.
    path = os.path.join(vizdoom.scenarios_path, f"{scenario}.cfg")
    spec = doom_utils.DoomSpec(f"doom_{scenario}", path, actions, extra_wrappers=wrappers)
    return doom_utils.make_doom_env_impl(spec, cfg, env_config)


def common_settings(job: Job) -> dict[str, Any]:
    workload = job.workload
    settings = {
        "num_workers": job.options["workers"],
        "num_envs_per_worker": workload.environments // job.options["workers"],
        "worker_num_splits": job.options["splits"],
        "batched_sampling": job.options["batched"],
        "rollout": workload.unroll,
        "batch_size": workload.batch_steps,
        "num_epochs": 1,
        "num_batches_per_epoch": 1,
        "use_rnn": False,
        "env_frameskip": workload.action_repeat,
        # These are on by default, and are work that no other trainer does.
        "normalize_input": False,
        "normalize_returns": False,
        "decorrelate_envs_on_one_worker": False,
    }
    if workload.frame is None:
        return settings | {
            "encoder_mlp_layers": list(MLP_SIZES),
            "nonlinearity": "tanh",
            "actor_critic_share_weights": False,
        }
    if workload.torso == "deep":
        settings |= {
            "encoder_conv_mlp_layers": [DEEP_WIDTH],
            "use_rnn": True,
            "rnn_type": "lstm",
            "rnn_size": DEEP_WIDTH,
            "recurrence": workload.unroll,
        }
    return settings | {
        "encoder_conv_architecture": _ARCHITECTURES[workload.torso],
        "nonlinearity": "relu",
        "obs_scale": 255.0,
        "env_framestack": 4 if job.name == "pong" else 1,
        "res_h": workload.frame[0],
        "res_w": workload.frame[1],
    }


def published_settings(job: Job) -> dict[str, Any]:
    if job.name == "doom":
        # The README's doom_basic command, over the defaults of sf_examples/vizdoom. Its 16 workers
        # become one a core, which is the default.
        return {"num_workers": job.cores, "num_envs_per_worker": 10}
    # The command at the top of sf_examples/train_gym_env.py (2.1.1).
    return {
        "num_workers": job.cores,
        "num_envs_per_worker": 20,
        "policy_workers_per_policy": 1 if job.options["serial"] else 2,
        "use_rnn": False,
        "recurrence": 1,
        "batch_size": 512,
        "reward_scale": 0.1,
    }


def configure(job: Job) -> argparse.Namespace:
    arguments = [f"--env={job.name}", f"--train_dir={job.folder}", f"--seed={job.seed}"]
    parser, _ = parse_sf_args(arguments)
    if job.workload.is_doom:
        from sf_examples.vizdoom.doom.doom_params import add_doom_env_args, doom_override_defaults

        add_doom_env_args(parser)
        doom_override_defaults(parser)
    parser.set_defaults(
        device="cpu",
        serial_mode=job.options["serial"],
        # Otherwise the learner's counter is in frames.
        summaries_use_frameskip=False,
        **(published_settings(job) if job.published else common_settings(job)),
    )
    if job.options["serial"] and not job.published:
        parser.set_defaults(async_rl=False)
    return parse_full_cfg(parser, arguments)


def main() -> int:
    job = Job.from_command_line()
    if "threads" in job.options:
        torch.set_num_threads(job.options["threads"])
    register_env(job.name, functools.partial(make_environment, job))
    _, runner = make_runner(configure(job))
    journal = Journal(job.folder)
    scale = _DOOM_REWARD_SCALES.get(scenario_of(job), 1.0)

    def on_update(_runner: Any, message: dict[str, Any], _policy: int) -> None:
        # The learner sends this after every update, and a count of 0 when it starts.
        if message[LEARNER_ENV_STEPS]:
            journal.update(message[LEARNER_ENV_STEPS])

    def on_episode(_runner: Any, message: dict[str, Any], policy: int) -> None:
        frames = runner.env_steps.get(policy, 0) * job.workload.action_repeat
        unshaped = message[EPISODIC].get("true_objective", message[EPISODIC]["reward"])
        journal.episode(frames, float(unshaped) / scale)

    runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(on_update)
    if job.published:
        runner.register_episodic_stats_handler(on_episode)
    return runner.init() or runner.run()


if __name__ == "__main__":
    sys.exit(main())
