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
  position_scale: 0.3  # of the sinusoids, which at 1 drown the word vectors
