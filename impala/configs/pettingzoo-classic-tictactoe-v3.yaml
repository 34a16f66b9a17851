# Self-play alone soon repeats one drawn game. A large entropy bonus keeps bad moves in play.
mlp_sizes: [128, 128]
mlp_activation: relu
num_actors: 128
batch_size: 64
unroll_length: 8
learning_rate: 3e-3
entropy_cost: 0.1
eval_every: 2e5
total_environment_frames: 1.5e6
