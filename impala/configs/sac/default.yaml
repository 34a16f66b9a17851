core: none
mlp_sizes: [256, 256]
mlp_activation: relu
num_actors: 4
batch_size: 4
unroll_length: 16
optimizer: adam
learning_rate: 1e-3
learning_rate_schedule: constant
max_gradient_norm: none
n_step: 1
replay_size: 1e6
replay_start: 1000
replay_batch_size: 256
replay_ratio: 128
target_update_rate: 0.01
total_environment_frames: 1e6
popart: false  # It is for V-trace, and a list of levels may ask for it.
