# @package _global_
defaults:
  - base/carnet
  - override /data: flickr30k
  - override /encoder: resnet50_tv
  - override /decoder: vH
  - override /search: greedy
  - _self_

head:
  batch_norm: true  # or v grows until it saturates the gates, its only way into the LSTM
