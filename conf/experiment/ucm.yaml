# @package _global_
# UCM-Captions (Qu et al. 2016): 2,100 aerial pictures, in Karpathy's layout.
defaults:
  - flickr8k_fast
  - override /data: karpathy
  - override /encoder: siglip_large
  - _self_

search:
  int8: true
