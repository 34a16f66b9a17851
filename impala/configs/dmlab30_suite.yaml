# The original trainer's recipe for the suite. A machine with less memory gets fewer actors.
num_actors: 150
batch_size: 32
entropy_cost: 0.00334
learning_rate: 0.000319
reward_clipping: soft_asymmetric
total_environment_frames: 1e10
