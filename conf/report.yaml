defaults:
  - command
  - _self_
  - metrics: null

run: ???  # a finished run's folder; [A,B] shows another run or a predictions file beside it
split: val  # or test
output: null  # an HTML file; null is report_SPLIT.html in the run's folder
max_images: 1000  # of a larger split, these are spread evenly from the lowest CIDEr to the highest
metrics: {}  # scores to compute now, such as [clip,chair], besides those that the run has
device: null  # null is the GPU if there is one
accelerate: true  # false is plain PyTorch in float32
trust: false  # consent to a checkpoint's components from outside carnet

# Where the run's data now lies, if it has moved.
data:
  root: null
  captions: null
  images: null
encoder:
  root: null

hydra:
  help:
    header: |
      Write one self-contained page about a run: curves, scores, captions and attention.

        carnet report run=RUN_DIR output=report.html
        carnet report run=[RUN_A,RUN_B]
