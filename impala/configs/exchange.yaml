# A trade affects little beyond the next few candles, and later rewards are only noise to it.
discounting: 0.7
num_action_repeats: 1
reward_clipping: none
torso: mlp
core: none
num_actors: 64
batch_size: 64
unroll_length: 16
vtrace_lambda: 0.7
optimizer: adam
learning_rate: 2e-3
loss_reduction: mean
entropy_cost: 0.005
max_gradient_norm: 0.5
test_num_episodes: 100
total_environment_frames: 1e6
