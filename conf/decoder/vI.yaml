# @package _global_

decoder:
  name: vI
  embedding_dim: ${embedding_dim}
  hidden_dim: ${hidden_dim}
  layers: 1
  dropout: 0.5  # before the output layer
  layer_dropout: 0.0  # between LSTM layers

encoder_dim: ${embedding_dim}
