num_actors: 32
batch_size: 32
minibatches: 4
# A first update at the usual rate, on pixels that have hardly varied yet, can wreck the network.
learning_rate: 7e-4
normalizer_epsilon: 1
