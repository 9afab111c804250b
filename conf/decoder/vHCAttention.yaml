# @package _global_
defaults:
  - override /head: grid
  - override /attention: soft

decoder:
  name: vHCAttention
  embedding_dim: ${embedding_dim}
  hidden_dim: ${hidden_dim}
  layers: 1
  dropout: 0.5  # before the output layer
  layer_dropout: 0.0  # between LSTM layers
  doubly_stochastic: 0.05
