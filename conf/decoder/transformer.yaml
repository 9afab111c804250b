# @package _global_
defaults:
  - override /head: grid
  - override /attention: dot

decoder:
  name: transformer
  embedding_dim: ${embedding_dim}
  hidden_dim: ${hidden_dim}
  layers: 3
  heads: 8
  feedforward_ratio: 4
  dropout: 0.1

lr: 0.0005
