# For actions of several continuous values, as in robots. Elsewhere, tanh explores better.
mlp_sizes: [128, 128]
mlp_activation: elu
noise_correlation: 0
