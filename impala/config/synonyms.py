"""What other trainers call our settings, so that a habit gets the right suggestion."""

import difflib
from collections.abc import Collection

# From Stable-Baselines3, RL Zoo, Sample Factory, CleanRL and RLlib.
SYNONYMS = {
    "level_name": "env env_id env_name environment gym_id game level scenario",
    "total_environment_frames": (
        "total_timesteps n_timesteps num_timesteps timesteps total_steps max_steps steps frames "
        "total_frames train_for_env_steps n"
    ),
    "max_seconds": "train_for_seconds",
    "target_return": "reward_threshold stop_reward",
    "logdir": "log_folder train_dir experiment exp_name run_name tensorboard_log save_path resume",
    "init_from": "trained_agent pretrained",
    "checkpoint": "load_best load_checkpoint load_checkpoint_kind",
    "checkpoint_seconds": "save_every_sec",
    "keep_checkpoint_every": "save_freq",
    "eval_every": "eval_freq",
    "test_num_episodes": "eval_episodes n_eval_episodes max_num_episodes num_episodes episodes",
    "greedy": "eval_deterministic",
    "video": "capture_video record_video save_video record gif",
    "render": "render_mode watch",
    "num_actors": "n_envs num_envs num_envs_per_worker",
    "num_action_repeats": "frame_skip frameskip env_frameskip",
    "env_wrappers": "wrapper wrappers",
    "algorithm": "algo",
    "torso": "policy network encoder_conv_architecture",
    "mlp_sizes": "net_arch hidden_sizes encoder_mlp_layers fcnet_hiddens",
    "mlp_activation": "activation_fn nonlinearity",
    "core": "use_rnn rnn_type use_lstm lstm",
    "core_size": "rnn_size lstm_hidden_size",
    "normalize_observations": "normalize normalize_input norm_obs",
    "unroll_length": "n_steps num_steps rollout rollout_fragment_length",
    "discounting": "discount discount_factor",
    "entropy_cost": "ent_coef entropy_coef entropy_coeff exploration_loss_coeff",
    "baseline_cost": "vf_coef value_loss_coeff vf_loss_coeff",
    "vtrace_lambda": "gae_lambda lambda",
    "epochs": "n_epochs num_epochs update_epochs",
    "minibatches": "num_minibatches num_batches_per_epoch",
    "clip_ratio": "clip_range clip_coef clip_param ppo_clip_ratio",
    "replay_size": "buffer_size",
    "replay_start": "learning_starts",
    "target_update_every": "target_update_interval target_network_frequency",
    "final_epsilon": "exploration_final_eps",
    "learning_rate": "lr",
    "learning_rate_schedule": "lr_schedule anneal_lr",
    "max_gradient_norm": "max_grad_norm grad_clip",
    "num_devices": "num_gpus",
    "summary_seconds": "log_interval",
}
# These are values of a setting here.
_AS_VALUES = {"train": "train", "test": "test", "eval": "test", "enjoy": "test", "export": "export"}


def suggest_setting(name: str, known: Collection[str], prefix: str = "") -> str:
    """Returns " Did you mean X?" for the nearest name, ours or another trainer's, or ""."""
    if name in _AS_VALUES:
        return f" Did you mean {prefix}mode={_AS_VALUES[name]}?"
    meanings = {other: own for own, others in SYNONYMS.items() for other in others.split()}
    meanings |= {own: own for own in known}
    nearest = difflib.get_close_matches(name.lower(), meanings, n=1)
    return f" Did you mean {prefix}{meanings[nearest[0]]}?" if nearest else ""
