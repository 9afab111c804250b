defaults:
  - inference
  - _self_

port: 7860  # on 127.0.0.1; 0 is any free one
device: null  # null is the GPU if there is one
accelerate: true  # false is plain PyTorch in float32

hydra:
  help:
    header: |
      Serve a demo page and POST /caption to this computer. It needs: pip install 'carnet[serve]'

        carnet serve ckpt=RUN_DIR
        curl -F image=@photo.jpg http://127.0.0.1:7860/caption
