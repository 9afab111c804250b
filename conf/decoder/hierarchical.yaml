# @package _global_
defaults:
  - override /head: grid
  - override /attention: soft  # none leaves the words only their topic, as in the paper

decoder:
  name: hierarchical
  embedding_dim: ${embedding_dim}
  hidden_dim: ${hidden_dim}
  sentence_dim: ${hidden_dim}
  layers: 1
  layer_norm: true  # before the output layer
  dropout: 0.4
  stop_weight: 5.0
