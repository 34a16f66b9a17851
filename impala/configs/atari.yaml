# The IMPALA paper's preprocessing, with an optimiser and batches that suit one machine.
width: 84
height: 84
torso: nature
core: none
num_actors: 32
batch_size: 16
unroll_length: 8
optimizer: adam
learning_rate: 5e-4
adam_epsilon: 1e-6
loss_reduction: mean
entropy_cost: 0.01
max_gradient_norm: 0.5
total_environment_frames: 4e7
