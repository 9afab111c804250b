# @package _global_
defaults:
  - base/carnet
  - override /data: flickr30k
  - override /encoder: resnet50_tv
  - override /decoder: vHC
  - override /search: greedy
  - _self_
