# @package _global_
defaults:
  - base/carnet
  - override /data: flickr30k
  - override /encoder: resnet50_tv
  - override /decoder: vHCAttention
  - override /search: greedy
  - _self_

encoder_dim: null  # it attends to the 2048-wide regions themselves
decoder:
  doubly_stochastic: 0.5
