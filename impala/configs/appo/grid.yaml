# A game's policy can settle on one safe way to play. This keeps 30% of its entropy at first.
entropy_decay_updates: 36
