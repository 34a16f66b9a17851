num_actors: 32
batch_size: 32
unroll_length: 16
minibatches: 2
learning_rate: 2e-3
total_environment_frames: 3e5
entropy_cost: 0.001
reward_scale: 0.1
