vtrace_lambda: 0.9
learning_rate: 2e-3
reward_scale: 0.1
normalize_observations: true
total_environment_frames: 3e5
