unroll_length: 16
epochs: 2
learning_rate: 1e-3
total_environment_frames: 4e5
