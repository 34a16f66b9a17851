epochs: 6
