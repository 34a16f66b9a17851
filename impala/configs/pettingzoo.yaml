# Any PettingZoo game. Rewards are neither clipped nor scaled.
num_action_repeats: 1
reward_clipping: none
action_mask_key: action_mask
torso: auto
core: none
num_actors: 64
batch_size: 32
unroll_length: 16
optimizer: adam
learning_rate: 1e-3
loss_reduction: mean
entropy_cost: 0.01
max_gradient_norm: 0.5
eval_every: 5e5
test_num_episodes: 100
total_environment_frames: 1e7
