num_actors: 128
batch_size: 64
unroll_length: 32
learning_rate: 3e-3
reward_scale: 0.1
total_environment_frames: 1e6
