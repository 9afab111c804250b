"""An epoch's batches. Order and augmentation depend only on the seed and the epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch.utils.data import Dataset

from carnet.data.features.sources import Source
from carnet.data.pixels import CENTRE, View
from carnet.data.records import Record
from carnet.text.vocabulary import Vocabulary
from carnet.types import Batch, Captions

SEARCH_BATCH = 64  # images


def training_targets(
    sentences: Sequence[Sequence[str]], vocabulary: Vocabulary, max_length: int, max_sentences: int
) -> list[int]:
    """A caption's ids, cut to the limits."""
    ids = vocabulary.encode([words[:max_length] for words in sentences[:max_sentences]])
    # No end token after a cut, or the model would learn to stop in mid-sentence.
    return ids[:-1] if len(sentences) == 1 and len(sentences[0]) > max_length else ids


def deal(order: np.ndarray, batch_size: int, rank: int, ranks: int) -> list[list[int]]:
    """This rank's batches. All ranks get as many, and no image is repeated or left out."""
    # A lone last image joins the batch before it, because BatchNorm cannot train on one.
    smallest = min(2, batch_size) * ranks
    starts = range(batch_size * ranks, len(order) - smallest + 1, batch_size * ranks)
    return [np.array_split(step, ranks)[rank].tolist() for step in np.split(order, starts)]


@dataclass
class SearchBatches(Dataset[Batch]):
    records: Sequence[Record]
    source: Source
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        self.batches = deal(np.arange(len(self.records)), SEARCH_BATCH, self.rank, self.ranks)

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, number: int) -> Batch:
        indices = self.batches[number]
        # A rank that has no image still takes the step, on a stand-in that is not counted.
        records = [self.records[index] for index in indices or [0]]
        return Batch(indices, self.source.read(records, [CENTRE] * len(records)))


@dataclass
class TrainingBatches(Dataset[Batch]):
    records: Sequence[Record]
    targets: Sequence[Sequence[Sequence[int]]]  # by image and caption
    source: Source
    batches: Sequence[list[int]]
    seed: tuple[int, ...]
    crop: bool = False
    flip: float = 0.0
    captions_per_image: int | None = None

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, number: int) -> Batch:
        indices = self.batches[number]
        rng = np.random.default_rng([*self.seed, *indices])
        views = [
            View(x, y, coin < self.flip) if self.crop else View(flip=coin < self.flip)
            for x, y, coin in rng.random((len(indices), 3)).tolist()
        ]
        targets = [self.targets[index] for index in indices]
        if count := self.captions_per_image:
            targets = [[own[i] for i in rng.permutation(len(own))[:count]] for own in targets]
        images = self.source.read([self.records[index] for index in indices], views)
        return Batch(indices, images, Captions.of(targets))
