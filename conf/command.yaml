# What every command asks of Hydra: no log files, and no change of directory.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: .
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}-sweep
    subdir: ${hydra.job.num}
  help:
    footer: Override any key as key=value. The manual begins at docs/configuration.md.
    template: |
      ${hydra.help.header}
      == Settings ==
      $CONFIG
      ${hydra.help.footer}
