# A player that stands still teaches bombing, and SimpleAgent teaches dodging.
opponents: [still=2, simple=1]
reward_shaping: 1.0
num_action_repeats: 1
reward_clipping: none
torso: board
core: none
num_actors: 128
batch_size: 32
unroll_length: 16
discounting: 0.98
vtrace_lambda: 0.9
optimizer: adam
learning_rate: 1e-3
loss_reduction: mean
entropy_cost: 0.003
max_gradient_norm: 0.5
eval_every: 1e6
test_num_episodes: 100
total_environment_frames: 2e7
