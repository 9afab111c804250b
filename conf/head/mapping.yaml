name: mapping
encoder_dim: ${encoder_dim}
prefix_length: 10  # tokens
standardise: true  # give the pooled vector zero mean and unit variance
dropout: 0.1
