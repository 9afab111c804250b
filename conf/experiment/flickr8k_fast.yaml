# @package _global_
defaults:
  - override /data: flickr8k
  - override /encoder: siglip
  - override /decoder: transformer
  - override /search: consensus
  - _self_

hidden_dim: 256
lr: 0.002
monitor: val/cider
decoder:
  layers: 2
  feedforward_ratio: 2
  dropout: 0.15
head:
  layer_norm: true
  dropout: 0.2
objective:
  label_smoothing: 0.0  # it spreads a tenth of each draw over the whole vocabulary
optimizer:
  weight_decay: 0.2
  average: 0.995
search:
  samples: 128
  int8: false  # at this width it saves a seventh, and cost up to a point of CIDEr
trainer:
  max_epochs: 8
