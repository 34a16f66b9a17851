# Several games share one policy, so they share one set of actions.
algorithm: impala
full_action_space: true
all_buttons: true
# They need more room than one game, and a pixel's statistics differ from game to game.
torso: nature
normalize_observations: false
num_actors: 32
batch_size: 16
unroll_length: 8
vtrace_lambda: 1
learning_rate: 5e-4
adam_epsilon: 1e-6
