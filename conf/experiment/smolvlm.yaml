# @package _global_
# LoRA on SmolVLM's language model. Its vision tower and connector are frozen, and so cached.
defaults:
  - override /encoder: smolvlm
  - override /decoder: language_model
  - override /head: grid
  - _self_

encoder_dim: null  # the regions are the language model's image tokens, as they are
head:
  standardise: false
  dropout: 0.0
decoder:
  weights: ${encoder.weights}
  prompt: Caption the image.
lr: 0.0005
batch_size: 4  # 8 takes over 4 GB
monitor: val/cider
objective:
  label_smoothing: 0.0
optimizer:
  weight_decay: 0.01
  warmup_epochs: 0.2
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
