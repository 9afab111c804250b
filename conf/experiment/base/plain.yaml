# @package _global_
# Turns off carnet's own tuning, so that a preset has only what its source has.
patience: null
optimizer:  # plain Adam
  weight_decay: 0.0
  schedule: constant
  warmup_epochs: 0.0
  average: 0.0
head:
  standardise: false
  dropout: 0.0
decoder:
  layer_norm: false
  dropout: 0.0
objective:
  label_smoothing: 0.0
