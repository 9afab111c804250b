"""A frozen dataclass for each config group. The defaults are in `conf/`, and nowhere else."""
