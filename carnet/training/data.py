"""The LightningDataModule: a corpus as batches, in an order that a resumed run can take up."""

import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader, Dataset, SequentialSampler

from carnet.data.batches import SEARCH_BATCH, CaptionedImages, split_into_batches
from carnet.data.corpus import Corpus
from carnet.data.features.sources import ImageSources, Source
from carnet.data.tokens import TokenIds
from carnet.errors import STOP_SIGNALS, require
from carnet.models.layout import copy_to
from carnet.settings.training import TrainSettings
from carnet.storage.position import Position
from carnet.text.tokenizer import Tokenizer
from carnet.types import Batch, map_tensors

ACCELERATOR_WORKERS = 4
Key = tuple[int, list[int]]  # an epoch, counted from 1, and a batch's places in the split


class CaptionData(LightningDataModule):
    trainer: Any  # its flags are attributes that a type checker cannot see

    def __init__(
        self, settings: TrainSettings, corpus: Corpus, tokenizer: Tokenizer, sources: ImageSources
    ) -> None:
        super().__init__()
        self.settings, self.corpus, self.sources = settings, corpus, sources
        self.position = Position()
        self.train, self.val = (
            CaptionedImages(
                records,
                TokenIds(records, tokenizer, settings.data, settings.sentence_case),
                tokenizer.special.bos,
            )
            for records in (corpus.splits["train"], corpus.splits["val"])
        )
        self.train.augment = settings.augment
        self.train.captions_per_image = settings.captions_per_image
        self.train.transforms = [each.build() for each in settings.augment.transforms.values()]

    def state_dict(self) -> dict[str, Any]:
        return vars(self.position).copy()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.position = Position(**state_dict)

    def train_dataloader(self) -> DataLoader[Batch]:
        trainer, images = self.trainer, len(self.train.records)
        needed = 2 * trainer.world_size
        require(images >= needed, f"Training needs {needed} images, and there are {images}.")

        def batches(epoch: int) -> list[list[int]]:
            rng = np.random.default_rng(
                [self.settings.seed, 0 if trainer.overfit_batches else epoch]
            )
            return self._share(rng.permutation(images), self.settings.batch_size)

        def remaining(epoch: int) -> list[list[int]]:
            return [] if self.position.is_at_end else batches(epoch)[self.position.batch :]

        length, interval = len(batches(1)), trainer.val_check_interval
        require(
            not isinstance(interval, int)
            or interval <= length
            or not trainer.check_val_every_n_epoch,
            f"trainer.val_check_interval={interval} is more than an epoch's {length} batches.",
        )
        return self._loader(self.train, remaining, length)

    def val_dataloader(self) -> DataLoader[Batch]:
        batches = self._share(np.arange(len(self.val.records)), SEARCH_BATCH)
        return self._loader(self.val, lambda _: batches, len(batches))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, *_: Any) -> Any:
        return batch._replace(images=map_tensors(lambda x: copy_to(x, device), batch.images))

    def _share(self, order: np.ndarray, size: int) -> list[list[int]]:
        return split_into_batches(order, size, self.trainer.global_rank, self.trainer.world_size)

    def _loader(
        self, images: CaptionedImages, batches: Callable[[int], list[list[int]]], length: int
    ) -> DataLoader[Batch]:
        trainer, settings, augment = self.trainer, self.settings, images.augment
        # The cache serves whenever it gives what the backbone would. A trial run skips filling it.
        pixels_from = settings.finetune.from_epoch if settings.finetune.blocks else np.inf
        if trainer.fast_dev_run or trainer.overfit_batches or (augment and augment.needs_pixels):
            pixels_from = 0
        frozen = pixels = self.sources.direct()
        if trainer.current_epoch + 1 < pixels_from:
            flips = bool(augment and augment.flip)
            frozen = self.sources.cached(images.records, flips, quiet=not trainer.is_global_zero)

        device, workers = trainer.strategy.root_device.type, settings.data.workers
        if workers is None:  # on the CPU, workers would take their cores from the model
            workers = 0 if device == "cpu" else ACCELERATOR_WORKERS
        return DataLoader(
            _Batches(images, settings.seed, frozen, pixels, pixels_from),
            batch_size=None,
            sampler=_EpochSampler(trainer, batches, length),
            num_workers=workers,
            persistent_workers=workers > 0,
            # Python's default would import torch anew in each worker, and copy the data set to it.
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
            pin_memory=device == "cuda",
            collate_fn=_unchanged,
            worker_init_fn=_ignore_signals,
        )


@dataclass
class _Batches(Dataset[Batch]):
    """It learns the epoch from each key, so that one set of workers serves the whole run."""

    images: CaptionedImages
    seed: int
    frozen: Source
    pixels: Source
    pixels_from: float  # an epoch

    def __getitem__(self, key: Key) -> Batch:
        epoch, indices = key
        source = self.pixels if epoch >= self.pixels_from else self.frozen
        return self.images.batch(indices, source, (self.seed, epoch))


class _EpochSampler(SequentialSampler):
    """Lightning would replace a sampler of any other class, for `overfit_batches`."""

    def __init__(self, trainer: Trainer, batches: Callable[[int], list[list[int]]], length: int):
        super().__init__(range(length))
        self.trainer, self.batches = trainer, batches

    def __iter__(self) -> Iterator[Any]:
        epoch = self.trainer.current_epoch + 1
        return ((epoch, indices) for indices in self.batches(epoch))


def _ignore_signals(worker: int) -> None:
    """A terminal or a scheduler signals every process, but workers must last until the save."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _unchanged(batch: Any) -> Any:
    return batch
