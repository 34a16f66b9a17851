num_actors: 16
batch_size: 16
replayed_unrolls: 3
replay_size: 16384
