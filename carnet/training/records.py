"""What a run shows while it trains: a progress bar, table rows and TensorBoard events."""

import math
import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from carnet.errors import require
from carnet.inference.evaluation import examples
from carnet.objectives import Measures
from carnet.training.module import CaptionModule

FLUSH_BATCHES = 10  # reading a measure waits for the accelerator, so they are read in groups
EXAMPLES = 4


class Recorder(Callback):
    def __init__(self, module: CaptionModule, folder: Path) -> None:
        self.module, self.history, self.folder = module, module.history, folder
        self.pending: list[Measures] = []
        self.bar = tqdm(disable=True)

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        self.bar = tqdm(
            desc=f"Epoch {self.history.epoch}",
            initial=self.history.batch,
            total=self.module.data.batches_per_epoch,
            unit="batch",
            leave=False,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            disable=not trainer.is_global_zero,
        )

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if not outputs:
            return
        self.history.batch += 1
        self.history.step += 1
        self.pending.append(outputs["measures"])
        if self.history.batch % FLUSH_BATCHES == 0:
            self.flush()
        self.bar.update()

    def on_validation_start(self, *_: Any) -> None:
        self.flush()

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self.flush()
        self.bar.close()
        scores = self.history.validations.get(self.history.epoch)
        if scores and trainer.is_global_zero:
            self._log({f"val/{name}": value for name, value in scores.items()})
            self._log_examples()
            shown = [name for name in ("accuracy", "bleu4", "cider") if name in scores]
            summary = "  ".join(f"{name} {100 * scores[name]:.1f}" for name in shown)
            print(f"Epoch {self.history.epoch}: validation {summary}", flush=True)

    def on_exception(self, *_: Any) -> None:
        self.bar.close()

    def flush(self) -> None:
        if not self.pending:
            return
        history, trainer = self.history, self.module.trainer
        names, device = list(self.pending[0]), self.module.device
        table = torch.stack([each[n].float().to(device) for each in self.pending for n in names])
        table = trainer.strategy.reduce(table, reduce_op="mean").view(len(self.pending), -1)
        columns = dict(zip(names, table.T.tolist(), strict=True))
        first = history.batch - len(self.pending) + 1
        self.pending.clear()
        require(
            math.isfinite(sum(columns["loss"])),
            f"The loss stopped being finite in epoch {history.epoch}. Try a lower lr, or "
            "trainer.gradient_clip_val=5.",
        )
        rows = enumerate(zip(columns["loss"], columns["accuracy"], strict=True), first)
        history.train_rows += "".join(
            f"{history.epoch},{n},{x:.6f},{y:.6f}\n" for n, (x, y) in rows
        )
        means = {f"train/{name}": float(np.mean(values)) for name, values in columns.items()}
        self._log({**means, "train/lr": self.module.optimizer.param_groups[0]["lr"]})
        self.bar.set_postfix(loss=f"{means['train/loss']:.3f}", refresh=False)

    def _log(self, scalars: dict[str, float]) -> None:
        for logger in self.module.trainer.loggers:
            logger.log_metrics(scalars, self.history.step)

    def _log_examples(self) -> None:
        module, step = self.module, self.history.step
        writer = getattr(module.logger, "experiment", None)
        if not isinstance(writer, SummaryWriter):
            return
        records = module.data.corpus.splits["val"][:EXAMPLES]
        module.model.eval()
        with module.average.applied():
            sources = [module.data.source("val")]
            captions = examples(module.captioner, module.generator, sources, records)
        module.model.train()
        lines = [
            f"{record.path.name}\n  model:     {caption}\n  reference: {record.captions[0]}"
            for record, caption in zip(records, captions, strict=True)
        ]
        # Indented, it is a code block: TensorBoard would read markup in anything else.
        text = "\n".join("\n".join(lines).splitlines())
        writer.add_text("val/captions", textwrap.indent(text, "    "), step)
        name, figure = captions[0].save_figures(self.folder).popitem()
        writer.add_image(f"val/{name}", np.asarray(figure), step, dataformats="HWC")
