"""The two CSV tables of a run: a row for each batch, and one for each validation."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from carnet.errors import require
from carnet.files import write_text
from carnet.metrics import SCORE_KEYS
from carnet.metrics.headings import SCORES
from carnet.storage.runs import Run

FLUSH_BATCHES = 10  # reading a measure waits for the accelerator, so they are read in groups


class Tables(Callback):
    state_key = "tables"

    def __init__(self) -> None:
        self.batches = ["Epoch,Batch,Loss,Accuracy\n"]  # in parts: adding to one text copies it
        self.validations: list[tuple[float, dict[str, float]]] = []  # after so many epochs
        self.pending: dict[tuple[int, int], torch.Tensor] = {}  # by epoch and batch

    def state_dict(self) -> dict[str, Any]:
        return {"batches": "".join(self.batches), "validations": self.validations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.batches, self.validations = [state_dict["batches"]], state_dict["validations"]

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = outputs["loss"].float() * trainer.accumulate_grad_batches  # Lightning divided it
        accuracy = outputs.get("accuracy", loss * math.nan).to(loss)
        self.pending[trainer.current_epoch + 1, batch_idx + 1] = torch.stack([loss, accuracy])
        if len(self.pending) == FLUSH_BATCHES:
            self.flush(trainer)

    def on_validation_start(self, trainer: Trainer, *_: Any) -> None:
        self.flush(trainer)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.sanity_checking:
            return
        within = trainer.datamodule.position.batch / trainer.num_training_batches
        self.validations.append((epoch := round(trainer.current_epoch + within, 3), module.scores))
        shown = {key: SCORES[key] for key in ("accuracy", "bleu4", "cider")} | module.metrics.scores
        summary = "  ".join(
            f"{key} {score.shown(module.scores[key])}"
            for key, score in shown.items()
            if key in module.scores
        )
        module.print(f"Epoch {epoch:g}: validation {summary}  loss {module.scores['loss']:.3f}")

    def flush(self, trainer: Trainer) -> None:
        if not self.pending:
            return
        means = trainer.strategy.reduce(torch.stack([*self.pending.values()]), reduce_op="mean")
        for (epoch, batch), (loss, accuracy) in zip(self.pending, means.tolist(), strict=True):
            require(
                math.isfinite(loss),
                f"The loss stopped being finite in epoch {epoch}. Try a lower lr, or "
                "trainer.gradient_clip_val=5.",
            )
            self.batches.append(f"{epoch},{batch},{loss:.6f},{accuracy:.6f}\n".replace("nan", ""))
        self.pending.clear()

    def write(self, run: Run, added_scores: Iterable[str]) -> None:
        keys = [*SCORE_KEYS, "loss", *added_scores]
        rows = [["Epoch", "Accuracy", *keys[1:]]]
        rows += [[f"{at:g}", *(str(own.get(k, "")) for k in keys)] for at, own in self.validations]
        write_text(run.validation_table, "".join(",".join(row) + "\n" for row in rows))
        write_text(run.training_table, "".join(self.batches))
