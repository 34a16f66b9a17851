# The settings of gym.yaml, so that an id trains alike with and without the prefix.
algorithm: appo
num_action_repeats: 1
reward_clipping: none
action_mask_key: action_mask
torso: auto
small_grids: true
core: none
num_actors: 32
batch_size: 16
unroll_length: 16
optimizer: adam
learning_rate: 1e-3
loss_reduction: mean
entropy_cost: 0.01
max_gradient_norm: 0.5
total_environment_frames: 1e7
