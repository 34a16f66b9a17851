epochs: 8
