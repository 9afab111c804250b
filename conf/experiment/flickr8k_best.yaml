# @package _global_
defaults:
  - flickr8k_fast
  - _self_

search:
  rerank: 5.0
