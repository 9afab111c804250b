mlflow:  # needs: pip install mlflow
  _target_: pytorch_lightning.loggers.MLFlowLogger
  experiment_name: carnet
  tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,"sqlite:///mlflow.db"}
