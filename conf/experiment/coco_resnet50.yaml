# @package _global_
defaults:
  - base/coco
  - override /data: coco
  - override /encoder: resnet50
  - override /decoder: vI
  - override /search: greedy
  - _self_
