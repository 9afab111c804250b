"""How far a run has come. It is stored in `last.ckpt`, in place of Lightning's loop counters."""

from collections.abc import Iterator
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

    @property
    def epochs_begun(self) -> int:
        return self.epoch + (self.batch > 0)

    def end_batch(self, epoch_batches: int, steps: int, ranks: int) -> None:
        self.batch, self.batches = self.batch + 1, self.batches + 1
        self.steps, self.ranks = steps, ranks
        self.is_at_end, self.is_validated = self.batch == epoch_batches, False

    def end_epoch(self, epoch_batches: int) -> None:
        if self.batch >= epoch_batches:  # or else it was cut short
            self.epoch, self.batch, self.is_at_end = self.epoch + 1, 0, False

    def has_reached(self, epochs: int | None, steps: int | None) -> bool:
        return self.epoch >= (epochs or 0) and self.steps >= (steps or 0)

    def remarks(self, last_stage: int) -> Iterator[str]:
        """What to tell the user, once training has ended here."""
        if self.has_stopped:
            yield "Training has stopped early, by its patience or a callback."
        if self.epochs_begun < last_stage:
            yield f"Training ended before its last stage, which was due in epoch {last_stage}."
