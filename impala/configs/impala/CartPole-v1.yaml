# Larger steps reach 475 sooner, but the policy then often collapses before it is saved.
num_actors: 64
batch_size: 64
unroll_length: 32
learning_rate: 2e-3
vtrace_lambda: 0.9
entropy_cost: 0.001
reward_scale: 0.1
total_environment_frames: 2e6
