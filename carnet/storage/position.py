"""How far a run has come. It is stored in `last.ckpt`, in place of Lightning's loop counters."""

from dataclasses import dataclass


@dataclass
class Position:
    epoch: int = 0  # how many are done
    batch: int = 0  # how many are done of the epoch in progress
    batches: int = 0  # how many are done in all
    steps: int = 0  # of the optimiser
    ranks: int = 1
    is_at_end: bool = False  # the epoch in progress has no batch left
    is_validated: bool = False  # the latest batch has had its validation
    has_stopped: bool = False  # early stopping has ended the run
