tensorboard:
  _target_: pytorch_lightning.loggers.TensorBoardLogger
  name: ""  # with no name and no version, its events lie in the run's own folder
  version: ""
  default_hp_metric: false
