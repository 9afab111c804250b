defaults:
  - inference
  - _self_

image: ???  # a file, a folder or a glob
output: null  # a JSON file
device: null  # null is the GPU if there is one
accelerate: true  # false is plain PyTorch, without the oneDNN kernels

hydra:
  run:
    dir: outputs/predict/${now:%Y-%m-%d-%H-%M-%S-%f}  # for a single image's figures
  help:
    header: |
      Caption a photo, a folder or a glob. A null search setting keeps the checkpoint's own.

        python predict.py ckpt=RUN_DIR image=photo.jpg
        python predict.py ckpt=RUN_DIR image=photos/ output=captions.json search.beam_size=5
