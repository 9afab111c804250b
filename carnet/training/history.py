"""How far a run has come, and what it measured on the way. It is stored in `last.ckpt`."""

from dataclasses import dataclass, field
from pathlib import Path

from carnet.files import write_text
from carnet.metrics import SCORE_KEYS


@dataclass
class History:
    epoch: int = 1  # the one in progress
    batch: int = 0  # how many of its batches are done
    step: int = 0  # how many batches are done in all
    train_rows: str = "Epoch,Batch,Loss,Accuracy\n"
    validations: dict[int, dict[str, float]] = field(default_factory=dict)  # scores by epoch

    def best_epoch(self, score: str) -> int | None:
        """The earliest among equals."""
        return max(self.validations, key=lambda e: self.validations[e].get(score, 0), default=None)

    def write_tables(self, folder: Path) -> None:
        write_text(folder / "train_results.csv", self.train_rows)
        rows = [["Epoch", "Accuracy", *SCORE_KEYS[1:]]]
        for epoch, scores in self.validations.items():
            rows.append([str(epoch), *(repr(scores[k]) if k in scores else "" for k in SCORE_KEYS)])
        write_text(folder / "validation_results.csv", "".join(",".join(r) + "\n" for r in rows))
