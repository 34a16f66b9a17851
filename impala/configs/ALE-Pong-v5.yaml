torso: shallow
num_actors: 48
learning_rate: 1e-3
adam_epsilon: 1e-5
total_environment_frames: 2e7
