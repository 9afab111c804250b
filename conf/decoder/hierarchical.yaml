# @package _global_
defaults:
  - override /head: highway

decoder:
  name: hierarchical
  embedding_dim: ${embedding_dim}
  hidden_dim: ${hidden_dim}
  sentence_dim: ${hidden_dim}
  layers: 2
  dropout: 0.5
  stop_weight: 5.0
