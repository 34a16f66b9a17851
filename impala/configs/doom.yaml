# ViZDoom's scenarios.
algorithm: appo
# Most hide the status bar. A critic that cannot see the player's health misleads the policy.
game_variables: [cfg]
reward_clipping: none
torso: shallow
core: lstm
num_actors: 16
batch_size: 8
unroll_length: 32
optimizer: adam
learning_rate: 3e-4
loss_reduction: mean
entropy_cost: 0.01
max_gradient_norm: 0.5
total_environment_frames: 2e7
