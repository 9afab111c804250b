# @package _global_
defaults:
  - override /head: grid
  - override /attention: soft

decoder:
  name: updown
  embedding_dim: ${embedding_dim}
  hidden_dim: ${hidden_dim}
  layer_norm: true  # before the output layer
  dropout: 0.4
