num_actors: 32
batch_size: 32
learning_rate: 1.5e-3
entropy_cost: 0.001
reward_scale: 0.1
total_environment_frames: 2e6
