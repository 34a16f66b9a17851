num_actors: 32
batch_size: 32
learning_rate: 1.5e-3
