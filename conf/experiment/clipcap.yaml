# @package _global_
# ClipCap (Mokady et al. 2021): a mapping from a frozen encoder's vector to a language model's prefix.
defaults:
  - override /encoder: siglip
  - override /decoder: language_model
  - override /search: consensus
  - _self_

encoder_dim: 768  # GPT-2's width; a linear layer leads to any other
lr: 0.0005
batch_size: 16
monitor: val/cider
objective:
  label_smoothing: 0.0
optimizer:
  warmup_epochs: 0.1
search:
  beam_size: 3
  samples: 32
  temperature: 0.7
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
