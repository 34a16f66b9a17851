learning_rate: 1e-3
replay_batch_size: 128
replay_ratio: 8
target_update_every: 100
exploration_frames: 3e4
total_environment_frames: 5e5  # Reaching 475 takes about half of this, and at times much more.
reward_scale: 0.1
