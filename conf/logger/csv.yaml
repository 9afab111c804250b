csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  name: csv  # each start of the run writes a csv/version_N/metrics.csv
