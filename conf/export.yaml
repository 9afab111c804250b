defaults:
  - inference
  - _self_

ckpt: null  # needed: a file, a run folder, an exported folder or a name on the hub
output: ???  # a new .ckpt file, .onnx file or FOLDER/
backbone: false  # include it, so that the export works offline; ONNX always does
half: false  # store the head and decoder in half precision
seen_images: true  # their hashes and 8 x 8 grey thumbnails, by which leaks are found; never in ONNX

hydra:
  help:
    header: |
      Write a model for inference, with no optimiser state and no paths: as one file, as a folder
      for the Hugging Face hub, or as ONNX graphs.

        carnet export ckpt=RUN_DIR output=model.ckpt backbone=true
        carnet export ckpt=RUN_DIR output=my-model/
        carnet export ckpt=RUN_DIR output=model.onnx
