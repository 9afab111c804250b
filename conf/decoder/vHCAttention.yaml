# @package _global_
defaults:
  - override /head: grid
  - override /attention: soft

decoder:
  name: vHCAttention
  embedding_dim: ${embedding_dim}
  hidden_dim: ${hidden_dim}
  layers: 1
  layer_norm: true  # before the output layer
  dropout: 0.4
  layer_dropout: 0.0  # between LSTM layers
  doubly_stochastic: 0.0  # the weight of equation 14 of Xu et al. 2015
