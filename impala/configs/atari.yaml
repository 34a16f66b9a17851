# The IMPALA paper's preprocessing and shallow network, with batches that suit one machine.
algorithm: appo
width: 84
height: 84
torso: shallow
core: none
# A ball is a few pixels on a bright, still screen. Standardised, it stands out from the start.
normalize_observations: true
num_actors: 24
batch_size: 12
unroll_length: 16
vtrace_lambda: 0.95
optimizer: adam
learning_rate: 7e-4
adam_epsilon: 1e-5
loss_reduction: mean
entropy_cost: 0.01
max_gradient_norm: 0.5
total_environment_frames: 4e7
