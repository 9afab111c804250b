defaults:
  - command
  - _self_

runs: ???  # a sweep's folder, or [a,b,c] of runs and sweeps
split: val  # or test
baseline: null  # one of the run folders, or a row's settings, as in decoder=vH; null is the first
score: cider  # for the intervals and the plot
vary_search: false  # accept runs whose search settings differ, and show how

confidence: 0.95
resamples: 2000
seed: 0  # of the resampling

output: null  # a .md, .csv or .tex file
plot: null  # a .png, .pdf or .svg file; null is compare.png in a new folder under outputs/compare
x: null  # the plot's key; null is the one with the most values

# Where the runs' references now lie, if they have moved.
data:
  root: null
  captions: null
  images: null

hydra:
  run:
    dir: outputs/compare/${now:%Y-%m-%d-%H-%M-%S-%f}
  help:
    header: |
      Compare runs: the settings that differ, scores over seeds, and confidence intervals.

        carnet compare runs=SWEEP_DIR
        carnet compare runs=[RUN_A,RUN_B] baseline=RUN_B split=test output=table.tex
