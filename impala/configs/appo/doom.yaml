num_actors: 32
batch_size: 32
minibatches: 4
# At the usual rate the network stops learning early, or unlearns what it had.
learning_rate: 1e-4
entropy_cost: 0.015
normalizer_epsilon: 1
core_skip: true
