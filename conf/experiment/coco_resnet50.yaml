# @package _global_
defaults:
  - base/coco
  - override /data: coco
  - override /encoder: resnet50_tv
  - override /decoder: vI
  - override /search: greedy
  - _self_
