discounting: 0.5
learning_rate: 3e-3
eval_every: 5e4
total_environment_frames: 1e5
