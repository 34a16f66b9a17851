# With short unrolls the policy follows the critic's errors, and unlearns landing.
num_actors: 16
batch_size: 8
unroll_length: 128
discounting: 0.995
learning_rate: 3e-3
entropy_cost: 0.0005
reward_scale: 0.01
normalize_observations: true
total_environment_frames: 1.5e6
