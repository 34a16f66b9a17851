learning_rate: 5e-4
replay_size: 20000
replay_start: 1000
replay_batch_size: 32
replay_ratio: 2
target_update_every: 100
exploration_frames: 8e4
total_environment_frames: 4e5
