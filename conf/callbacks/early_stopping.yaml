early_stopping:  # a second rule, beside `patience`
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val/loss
  mode: min
  min_delta: 0.0
  patience: 3
