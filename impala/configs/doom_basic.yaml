core: none
unroll_length: 16
learning_rate: 5e-4
reward_scale: 0.01
total_environment_frames: 8e5
