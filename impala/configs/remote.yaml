# Rows that no client holds cost next to nothing.
num_actors: 512
num_action_repeats: 1
reward_clipping: none
action_mask_key: action_mask
torso: auto
core: none
batch_size: 16
unroll_length: 32
vtrace_lambda: 0.9
optimizer: adam
learning_rate: 1e-3
loss_reduction: mean
entropy_cost: 0.003
max_gradient_norm: 0.5
total_environment_frames: 1e7
