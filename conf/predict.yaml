defaults:
  - inference
  - _self_

image: ???  # a file, folder or glob; a .txt list of paths; a COCO .json list; .tar or .parquet shards
image_folder: null  # where a list's pictures are, if they are not found
output: null  # a .jsonl, .csv, .parquet or .json file; the same command resumes it
sidecars: false  # write photo.txt beside photo.jpg, unless it exists
device: null  # null is the GPU if there is one
devices: 1  # processes, each with a GPU or a share of the cores; torchrun works too
batch_size: null  # null suits the model and the device
accelerate: true  # false is plain PyTorch in float32

hydra:
  run:
    dir: outputs/predict/${now:%Y-%m-%d-%H-%M-%S-%f}  # for a single image's figures
  help:
    header: |
      Caption a photo, or a million. A null search setting keeps the checkpoint's own.

        python predict.py image=photo.jpg
        python predict.py ckpt=RUN_DIR image=photos/ output=captions.jsonl devices=2
