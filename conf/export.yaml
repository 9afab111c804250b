defaults:
  - inference
  - _self_

ckpt: ???  # a file or a run folder
output: ???  # a new .ckpt file
backbone: false  # include it, so that the file works offline; one from a folder always is
half: false  # store the head and decoder in half precision

hydra:
  help:
    header: |
      Write one file for inference: no optimiser state, and no paths.

        carnet export ckpt=RUN_DIR output=model.ckpt backbone=true
