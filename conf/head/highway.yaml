name: highway
encoder_dim: ${encoder_dim}
standardise: true  # give each feature vector zero mean and unit variance
dropout: 0.3
