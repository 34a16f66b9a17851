num_actors: 32
batch_size: 32
# One pass over fresh and replayed unrolls learns far more than several over the fresh ones.
replayed_unrolls: 3
replay_size: 65536
epochs: 1
minibatches: 16
vtrace_lambda: 0.9
baseline_cost: 1
entropy_cost: 0.01
target_kl: 0.015
# A first update at the usual rate, on pixels that have hardly varied yet, can wreck the network.
learning_rate: 7e-4
normalizer_epsilon: 1
