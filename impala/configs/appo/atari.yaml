num_actors: 32
batch_size: 32
# One pass over fresh and replayed unrolls learns far more than several over the fresh ones.
replayed_unrolls: 3
replay_size: 65536
epochs: 1
minibatches: 16
# Replayed unrolls' ratios vary widely, so a longer trace would drown the advantages in noise.
vtrace_lambda: 0.75
baseline_cost: 1
entropy_cost: 0.02
target_kl: 0.015
# A first update at the usual rate, on pixels that have hardly varied yet, can wreck the network.
learning_rate: 2.5e-4
normalizer_epsilon: 1
