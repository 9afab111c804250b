# @package _global_
defaults:
  - base/carnet
  - override /data: flickr30k
  - override /decoder: vHC
  - override /search: greedy
  - _self_
