core: none
num_actors: 16
batch_size: 16
unroll_length: 8
mlp_activation: relu
optimizer: adam
learning_rate: 2.5e-4
adam_epsilon: 1e-4
max_gradient_norm: 10
popart: false  # It is for V-trace, and a list of levels may ask for it.
