# @package _global_
defaults:
  - override /data: flickr8k
  - override /decoder: vHCAttention
  - override /objective: self_critical
  - _self_

monitor: val/cider
encoder:
  size: 320  # a 10 x 10 grid
optimizer:
  average: 0.997
objective:
  from_epoch: 8
  lr: 0.0001
trainer:
  max_epochs: 8  # a second self-critical epoch lowers the validation score
