vtrace_lambda: 0.95
optimizer: adam
learning_rate: 3e-4
adam_epsilon: 1e-5
loss_reduction: mean
max_gradient_norm: 0.5
batch_size: 16
unroll_length: 32
popart: false  # It is for V-trace, and a list of levels may ask for it.
