algorithm: impala
game_variables: [auto]
core: none
unroll_length: 8
learning_rate: 1e-3
reward_scale: 0.01
total_environment_frames: 6e5
