defaults:
  - command
  - _self_
  - metrics: null

runs: ???  # a sweep's folder, or [a,b,c] of runs, sweeps and other systems' prediction files
split: val  # or test
baseline: null  # a run's folder, a file, or a row's settings, as in decoder=vH; null is the first
score: cider  # for the intervals and the plot
vary_search: false  # accept runs whose search settings differ, and show how

confidence: 0.95
resamples: 2000
seed: 0  # of the resampling

output: null  # a .md, .csv or .tex file
names: null  # one for each row, as in [Ours,BLIP]
columns: null  # the scores to show, as in [bleu4,cider]; null is all, or in LaTeX a paper's usual ones
plot: null  # a .png, .pdf or .svg file; null is compare.png in a new folder under outputs/compare
x: null  # the plot's key; null is the one with the most values

metrics: {}  # scores to compute now for every system, such as [clip,chair]
device: null  # for those

# Only for files with no run beside them.
references: null
images: null

# Where the runs' data now lies, if it has moved.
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
        carnet compare runs=[RUN,other_system.json] names=[Ours,Theirs]
