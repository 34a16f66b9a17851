num_actors: 32
batch_size: 32
learning_rate: 3e-3
