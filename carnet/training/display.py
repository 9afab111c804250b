"""What a run shows while it trains: a progress bar, and example captions in TensorBoard."""

import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.loggers import TensorBoardLogger
from tqdm import tqdm

from carnet.inference.evaluation import examples
from carnet.types import Batch, map_tensors

EXAMPLES = 4


class ProgressBar(TQDMProgressBar):
    """Lightning's, on standard error, and with epochs that count from 1."""

    def __init__(self) -> None:
        in_terminal = 10 if torch.cuda.is_available() else 1  # showing the loss waits for a GPU
        super().__init__(refresh_rate=in_terminal if sys.stderr.isatty() else 100)

    def init_train_tqdm(self) -> Any:
        return tqdm(unit="batch", leave=False, smoothing=0, disable=self.is_disabled)

    def init_validation_tqdm(self) -> Any:
        return tqdm(disable=True)

    def on_train_start(self, *arguments: Any) -> None:
        super().on_train_start(*arguments)
        self.on_train_epoch_start(*arguments)  # Lightning skips it in a resumed epoch

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        self.train_progress_bar.set_description(f"Epoch {trainer.current_epoch + 1}", False)
        self.train_progress_bar.reset(self.total_train_batches)

    def print(self, *words: Any, **_: Any) -> None:
        with tqdm.external_write_mode():
            print(*words, flush=True)


class Examples(Callback):
    def on_validation_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Batch, batch_idx: int, *_: Any
    ) -> None:
        boards = [each for each in trainer.loggers if isinstance(each, TensorBoardLogger)]
        if batch_idx or not (boards and batch.indices and trainer.is_global_zero):
            return
        data, step = trainer.datamodule, max(trainer.global_step - 1, 0)  # as Lightning counts
        records = [data.val.records[index] for index in batch.indices[:EXAMPLES]]
        images = [map_tensors(lambda tensor: tensor[:EXAMPLES], batch.images)]
        with torch.autocast(module.device.type, enabled=False):
            captions = examples(
                module.captioner, module.generator, images, records, data.sources.outside
            )
        lines = [
            f"{record.path.name}\n  model:     {caption}\n  reference: {record.captions[0]}"
            for record, caption in zip(records, captions, strict=True)
        ]
        # Indented, it is a code block: TensorBoard would read markup in anything else.
        text = textwrap.indent("\n".join("\n".join(lines).splitlines()), "    ")
        name, figure = captions[0].save_figures(Path(trainer.default_root_dir)).popitem()
        for board in boards:
            board.experiment.add_text("val/captions", text, step)
            board.experiment.add_image(f"val/{name}", np.asarray(figure), step, dataformats="HWC")
