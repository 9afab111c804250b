defaults:
  - command
  - _self_
  - data: demo

output: null  # a JSON file
seed: 0  # chooses the sample images

hydra:
  run:
    dir: outputs/check/${now:%Y-%m-%d-%H-%M-%S-%f}  # for samples.png
  help:
    header: |
      Validate a data set as training would, and draw a sample of it.

        carnet check data=flickr30k data.root=DIR output=check.json
