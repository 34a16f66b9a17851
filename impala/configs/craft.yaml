num_action_repeats: 1
reward_clipping: none
torso: mlp
mlp_sizes: [128, 128]
mlp_activation: relu
text_gates: true
core: none
num_actors: 192
batch_size: 96
unroll_length: 8
discounting: 0.97
vtrace_lambda: 0.7
optimizer: adam
learning_rate: 1.5e-3
loss_reduction: mean
# At 0.004 the bonus outweighs the rare rewards of the make tasks, and play stays uniform.
entropy_cost: 0.001
max_gradient_norm: 0.5
test_num_episodes: 30
total_environment_frames: 2e6
