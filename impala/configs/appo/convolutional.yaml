# A pass costs several times an MLP's, and a game's policy settles too early with a small bonus.
epochs: 2
entropy_cost: 0.01
