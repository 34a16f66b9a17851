num_action_repeats: 1
reward_clipping: none
torso: mlp
mlp_sizes: [256, 256]
mlp_activation: relu
core: none
num_actors: 64
batch_size: 32
unroll_length: 16
discounting: 0.95
vtrace_lambda: 0.9
optimizer: adam
learning_rate: 1e-3
loss_reduction: mean
entropy_cost: 0.005
max_gradient_norm: 0.5
test_num_episodes: 30
total_environment_frames: 2e6
