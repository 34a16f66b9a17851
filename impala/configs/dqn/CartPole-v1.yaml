learning_rate: 1e-3
replay_batch_size: 128
replay_ratio: 8
target_update_every: 100
exploration_frames: 3e4
total_environment_frames: 3e5
