wandb:  # needs: pip install wandb
  _target_: pytorch_lightning.loggers.WandbLogger
  project: carnet
  offline: false
