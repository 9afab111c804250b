# @package _global_
defaults:
  - flickr8k_fast
  - override /encoder: siglip_large
  - _self_

hidden_dim: 384
lr: 0.0015
decoder:
  layers: 4
  feedforward_ratio: 1
search:
  samples: 256
  rerank: 5.0
  rerank_margin: 0.03
  int8: true
