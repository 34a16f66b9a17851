torso: shallow
# The ball is a few pixels on a bright, still court. Standardised, it stands out from the start.
normalize_observations: true
num_actors: 24
batch_size: 12
unroll_length: 16
vtrace_lambda: 0.95
learning_rate: 7e-4
adam_epsilon: 1e-5
total_environment_frames: 1.2e7
