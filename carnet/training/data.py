"""The LightningDataModule: a corpus and its vocabulary, as batches."""

import signal
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from carnet.data.batches import SearchBatches, TrainingBatches, deal, training_targets
from carnet.data.corpus import Corpus
from carnet.data.features.region_files import RegionFiles
from carnet.data.features.sources import CachedSource, OutsideSource, PixelSource, Source
from carnet.errors import require
from carnet.models.model import CaptionModel
from carnet.settings.config import Config
from carnet.text.vocabulary import Vocabulary
from carnet.training.history import History
from carnet.training.schedule import Schedule
from carnet.types import Batch, map_tensors

ACCELERATOR_WORKERS = 4


class CaptionData(LightningDataModule):
    trainer: Trainer

    def __init__(
        self,
        config: Config,
        corpus: Corpus,
        vocabulary: Vocabulary,
        model: CaptionModel,
        outside: RegionFiles | None,
        history: History,
    ) -> None:
        super().__init__()
        self.config, self.corpus, self.history = config, corpus, history
        self.backbone, self.outside = model.backbone, outside
        limits = config["data"]["max_caption_length"], config["data"]["max_sentences"]
        self.targets = [
            [training_targets(caption, vocabulary, *limits) for caption in image]
            for image in corpus.training_sentences
        ]
        if self.backbone is not None:
            self.cached = CachedSource(self.backbone, corpus.digests, model.head.reads_regions)

    def source(self, split: str) -> Source:
        """For the epoch in progress: the cache, whenever it gives what the backbone would."""
        if self.backbone is None:
            assert self.outside is not None
            return OutsideSource(self.outside)
        augment = self.config["augment"] if split == "train" else {"crop": False, "flip": 0}
        if augment["crop"] or Schedule(self.config).tunes(self.history.epoch):
            return PixelSource(self.backbone.preprocessing)
        for flip in (False, True) if augment["flip"] else (False,):
            records = self.corpus.splits[split]
            self.cached.fill(self.backbone, records, flip, quiet=not self.trainer.is_global_zero)
        return self.cached

    def train_dataloader(self) -> DataLoader[Batch]:
        ranks, images = self.trainer.world_size, len(self.targets)
        require(images >= 2 * ranks, f"Training needs {2 * ranks} images, and there are {images}.")
        order = np.random.default_rng([self.config["seed"], self.history.epoch]).permutation(images)
        batches = deal(order, self.config["batch_size"], self.trainer.global_rank, ranks)
        # Cut here and not by Lightning, so that the schedule and a resumed epoch know of it.
        limit = self.config["trainer"].get("limit_train_batches", 1.0)
        batches = batches[
            : max(1, int(limit * len(batches))) if isinstance(limit, float) else limit
        ]
        self.batches_per_epoch = len(batches)
        remaining = TrainingBatches(
            self.corpus.splits["train"],
            self.targets,
            self.source("train"),
            batches[self.history.batch :],
            seed=(self.config["seed"], self.history.epoch),
            captions_per_image=self.config["captions_per_image"],
            **self.config["augment"],
        )
        # A run that stopped in validation has no batch left. An empty step leads Lightning there.
        return self._loader(remaining if len(remaining) else [None])

    def val_dataloader(self) -> DataLoader[Batch]:
        place = self.trainer.global_rank, self.trainer.world_size
        return self._loader(SearchBatches(self.corpus.splits["val"], self.source("val"), *place))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, *_: Any) -> Any:
        if batch is None:
            return None
        images = map_tensors(lambda tensor: tensor.to(device, non_blocking=True), batch.images)
        return batch._replace(images=images)

    def _loader(self, batches: Any) -> DataLoader[Batch]:
        device = self.trainer.strategy.root_device.type
        workers = self.config["data"]["workers"]
        if workers is None:  # on the CPU, workers would take their cores from the model
            workers = 0 if device == "cpu" else ACCELERATOR_WORKERS
        return DataLoader(
            batches,
            None,
            num_workers=workers,
            pin_memory=device == "cuda",
            collate_fn=_unchanged,
            worker_init_fn=_ignore_signals,
        )


def _ignore_signals(worker: int) -> None:
    """A terminal or a scheduler signals every process, but workers must last until the save."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _unchanged(batch: Any) -> Any:
    return batch
