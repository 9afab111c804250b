# @package _global_
defaults:
  - common@optimizer
  - _self_

optimizer:
  _target_: torch.optim.SGD
  momentum: 0.9
  weight_decay: 0.0001

lr: 0.1
