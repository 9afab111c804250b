# @package _global_
defaults:
  - override /head: grid
  - override /attention: soft

decoder:
  name: updown
  embedding_dim: ${embedding_dim}
  hidden_dim: ${hidden_dim}
  dropout: 0.5
