defaults:
  - inference
  - _self_
  - data: null  # name one to score on other data than the checkpoint's own
  - metrics: null

ckpt: null
split: test
save_predictions: null  # a JSON file
device: null
accelerate: true  # false is plain PyTorch in float32

# Where the checkpoint's own data now lies, if it has moved.
data:
  root: null
  captions: null
  images: null
encoder:
  root: null

predictions: null  # COCO results
references: null  # COCO annotations
images: null  # their folder, for scores that look at the pictures
tokenizer: words  # or characters

metrics: {}  # more scores: any of [clip,siglip,chair,diversity]
output: null  # a JSON file; in a sweep, each job adds its number to the name
meteor: false

hydra:
  help:
    header: |
      Score a checkpoint on a split, or any system's COCO-format results.

        python evaluate.py ckpt=RUN_DIR split=test output=scores.json
        python evaluate.py predictions=FILE references=FILE output=scores.json
        python evaluate.py ckpt=RUN_DIR metrics=[clip,chair]
