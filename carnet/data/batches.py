"""An epoch's batches. Order and augmentation depend only on the seed and the epoch."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from carnet.data.features.sources import LostImage, Source
from carnet.data.pixels import CENTRE, View
from carnet.data.records import Record
from carnet.errors import require
from carnet.settings.training import AugmentSettings
from carnet.types import Batch, Captions

SEARCH_BATCH = 64  # images

Transform = Callable[[Image.Image], Image.Image]


def split_into_batches(
    order: np.ndarray, batch_size: int, rank: int = 0, ranks: int = 1
) -> list[list[int]]:
    """This rank's batches. All ranks get as many, and no image is repeated or left out."""
    # A lone last image joins the batch before it, because BatchNorm cannot train on one.
    smallest = min(2, batch_size) * ranks
    starts = range(batch_size * ranks, len(order) - smallest + 1, batch_size * ranks)
    return [np.array_split(step, ranks)[rank].tolist() for step in np.split(order, starts)]


def plain_batch(records: Sequence[Record], indices: list[int], source: Source) -> Batch:
    """Centred views, without captions."""
    chosen = [records[index] for index in indices]
    return Batch(indices, source.read(chosen, [CENTRE] * len(chosen)))


@dataclass
class CaptionedImages:
    """A split's images with their token ids. Without `augment`, views are centred."""

    records: Sequence[Record]
    targets: Sequence[Sequence[Sequence[int]]]  # by image and caption
    bos: int
    augment: AugmentSettings | None = None
    captions_per_image: int | None = None
    transforms: list[Transform] = field(default_factory=list)

    def batch(self, indices: list[int], source: Source, seed: Sequence[int]) -> Batch:
        """Without the images that have been lost since the run began."""
        # A rank that has no image still takes the step, on a stand-in that is not counted.
        chosen = indices or [0]
        while True:
            try:
                return self._batch(indices, chosen, source, seed)
            except LostImage:
                # BatchNorm cannot train on one image, and every rank must take the step.
                fewest = min(2, len(chosen)) if self.augment else 1
                indices = [index for index in indices if source.has(self.records[index])]
                chosen = indices + self._stand_ins(fewest - len(indices), indices, source)
                if self.augment:  # in training, a stand-in is learnt from like any other image
                    indices = chosen

    def _stand_ins(self, count: int, beside: list[int], source: Source) -> list[int]:
        others = (n for n, each in enumerate(self.records) if n not in beside and source.has(each))
        found = list(islice(others, max(count, 0)))
        require(
            len(found) >= count,
            f"The images of {self.records[0].source} can no longer be read. "
            "Put them back, and resume the run.",
        )
        return found

    def _batch(
        self, indices: list[int], chosen: list[int], source: Source, seed: Sequence[int]
    ) -> Batch:
        records, targets = [self.records[i] for i in chosen], [self.targets[i] for i in chosen]
        rng, views = np.random.default_rng([*seed, *indices]), [CENTRE] * len(chosen)
        if augment := self.augment:
            views = [
                View(x, y, coin < augment.flip) if augment.crop else View(flip=coin < augment.flip)
                for x, y, coin in rng.random((len(chosen), 3)).tolist()
            ]
        if count := self.captions_per_image:
            targets = [
                [own[i] for i in rng.permutation(len(own))[:count].tolist()] for own in targets
            ]
        images = source.read(records, views)
        if self.transforms:
            assert isinstance(images, Tensor)
            images = self._transformed(images, int(rng.integers(2**32)))
        references = [record.captions for record in records]
        return Batch(indices, images, Captions.of(targets, self.bos), references)

    def _transformed(self, pixels: Tensor, seed: int) -> Tensor:
        for seed_generator in (random.seed, np.random.seed, torch.manual_seed):
            seed_generator(seed)  # whichever a transform draws from, a resumed run draws the same
        pictures = [Image.fromarray(each) for each in pixels.numpy()]
        size = pictures[0].size
        for transform in self.transforms:
            pictures = list(map(transform, pictures))
        pictures = [each.convert("RGB").resize(size) for each in pictures]
        return torch.from_numpy(np.stack(list(map(np.asarray, pictures))))
