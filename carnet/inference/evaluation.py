"""A checkpoint's captions and scores on a split, for the end of a run and for evaluate.py."""

import random
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from carnet import __version__
from carnet.data.batches import SEARCH_BATCH, plain_batch, split_into_batches
from carnet.data.corpus import Corpus
from carnet.data.demo import object_word_accuracy
from carnet.data.features.region_files import RegionFiles, open_outside_features
from carnet.data.features.sources import ImageSources, LostImage, OutsideSource, Source
from carnet.data.picture_files import picture_exists
from carnet.data.records import Record
from carnet.errors import require
from carnet.inference.caption import Caption
from carnet.inference.captioner import Captioner
from carnet.inference.measuring import Captions
from carnet.metrics.scoring import Scorer
from carnet.search.generation import Generator
from carnet.settings.data import DataSettings
from carnet.settings.model import FeaturePaths
from carnet.storage.seen import UNKNOWN, Trained, other_corpus, own_corpus, trained_on
from carnet.types import Features

LOOKING_MARGIN = 1.1  # own images must beat shuffled ones by this factor


@dataclass
class Evaluation:
    captioner: Captioner
    corpus: Corpus
    outside: RegionFiles | None = None
    search: Mapping[str, Any] = field(default_factory=dict)  # changes to the stored settings

    @classmethod
    def load(
        cls,
        captioner: Captioner,
        data: DataSettings,
        features: FeaturePaths,
        search: Mapping[str, Any],
        splits: Literal["stored", "kept", "redrawn"] = "stored",
    ) -> Self:
        """`splits` are the run's own, or the data's with known images kept in theirs, or not."""
        first, say = captioner.checkpoints[0], partial(print, file=sys.stderr)
        data = replace(data, tokenizer=first.settings.data.tokenizer)
        outside = open_outside_features(features.applied_to(first.settings.encoder))
        require(outside or not features.root, "encoder.root is for outside region features.")
        if splits == "stored":
            corpus = own_corpus(first, data, outside, say)
        else:
            corpus = other_corpus(first, data, outside, say, redraw=splits == "redrawn")
        return cls(captioner, corpus, outside, search)

    def is_unchanged(self, split: str) -> bool:
        """Whether the split is the one that the checkpoint was trained beside."""
        return self.corpus.fingerprint[split] == self.captioner.checkpoints[0].fingerprint[split]

    def leave_out_deleted(self) -> None:
        if not self.outside:
            self.corpus = self.corpus.without_deleted()

    def captions(self, split: str) -> list[list[str]]:
        """Each image's `n_best`. An image that can no longer be read leaves the corpus."""
        records = self.corpus.splits[split]
        require(records, f"The {split} split has no images.")
        sources = self.sources(records)
        generator = self.captioner.generator(**self.search)
        captions: dict[Record, list[str]] = {}
        with tqdm(total=len(records), desc=f"Captioning {split}", delay=2, leave=False) as bar:
            for indices in split_into_batches(np.arange(len(records)), SEARCH_BATCH):
                batch, images = readable([records[index] for index in indices], sources)
                found = self.captioner.n_best(generator, images) if batch else []
                texts = [[self.captioner.text(each.tokens) for each in own] for own in found]
                captions.update(zip(batch, texts, strict=True))
                bar.update(len(indices))
        self.corpus = self.corpus.without([each for each in records if each not in captions])
        return list(captions.values())

    def predictions(self, split: str, captions: Captions) -> list[dict[str, Any]]:
        """In COCO's results format."""
        has_several = self.captioner.settings.updated(self.search).n_best > 1
        return [
            {"image_id": record.image_id, "caption": caption, "file_name": record.path.name}
            | ({"alternatives": [{"caption": text} for text in others]} if has_several else {})
            for record, (caption, *others) in zip(self.corpus.splits[split], captions, strict=True)
        ]

    def scores(self, split: str, n_best: Captions, with_meteor: bool) -> dict[str, float]:
        """The scores, what the captions are like, and how they score on the wrong images."""
        records, captions = self.corpus.splits[split], [best for best, *_ in n_best]
        scores = self.scorer(records).summary(captions, with_meteor)
        if self.corpus.name == "demo":
            scores["object_words"] = object_word_accuracy(captions, records)
        if len(records) > 1:
            # Moving the captions one place round a shuffled ring is shuffling the images.
            ring = random.Random(0).sample(range(len(records)), len(records))
            moved = [captions[index] for index in ring[1:] + ring[:1]]
            shuffled = self.scorer([records[index] for index in ring]).per_image(moved).corpus()
            scores["shuffled_cider"] = shuffled["cider"]
        return scores

    def scorer(self, records: Sequence[Record]) -> Scorer:
        return Scorer([record.captions for record in records], self.captioner.tokenizer.scoring)

    def trained_on(self, split: str) -> int | None:
        """How many of the split's images any of the models trained on. None is unknown."""
        count = sum(r.image_id in self._trained.images for r in self.corpus.splits[split])
        return count if count or self._trained.is_complete else None

    def trained_on_warning(self, split: str) -> str | None:
        count, total = self.trained_on(split), len(self.corpus.splits[split])
        who = "a model of the ensemble" if len(self.captioner.models) > 1 else "the model"
        if count is None:
            return f"It is unknown whether {who} was trained on these {split} images: {UNKNOWN}."
        known = f"{count:,}" if self._trained.is_complete else f"at least {count:,}"
        warning = f"Warning: {who} was trained on {known} of these {total:,} {split} images."
        return warning if count else None

    @cached_property
    def _trained(self) -> Trained:
        return trained_on(self.captioner.checkpoints, self.corpus, self.outside)

    def protocol(self, scored: Sequence[str] = ("val", "test")) -> dict[str, Any]:
        """What must be equal for scores to be comparable."""
        splits = self.corpus.splits
        precisions = {each.backbone.precision() for each in self.captioner.models if each.backbone}
        return {
            "fingerprint": self.corpus.fingerprint,
            "tokenizer": self.scorer(splits[scored[0]]).protocol,
            "references": {s: sum(len(r.captions) for r in splits[s]) for s in ("val", "test")},
            "search": asdict(self.captioner.settings.updated(self.search)),
            "precision": "+".join(sorted(precisions)) or None,
            "trained_on": {split: self.trained_on(split) for split in scored},
            "version": __version__,
        }

    def sources(self, records: Sequence[Record]) -> list[Source]:
        pairs = zip(self._image_sources, self.captioner.checkpoints, strict=True)
        return [own.direct() if model.tuned else own.cached(records) for own, model in pairs]

    @cached_property
    def _image_sources(self) -> list[ImageSources]:
        models, digests = self.captioner.models, self.corpus.digests
        require(
            self.outside or all(model.backbone for model in models),
            "In an ensemble, put the model on outside features first.",
        )
        lost: dict[int | str, str] = {}  # shared, so that a loss is told once
        return [
            ImageSources(model.backbone, self.outside, digests, model.head.reads_regions, lost)
            for model in models
        ]


def readable(
    records: list[Record], sources: Sequence[Source]
) -> tuple[list[Record], list[Tensor | Features]]:
    """The records whose images can still be read, and each model's input for them."""
    while records:
        try:
            indices = [*range(len(records))]
            return records, [plain_batch(records, indices, source).images for source in sources]
        except LostImage:
            records = [each for each in records if all(source.has(each) for source in sources)]
    return [], []


def examples(
    captioner: Captioner,
    generator: Generator,
    images: Sequence[Tensor | Features],
    records: Sequence[Record],
    outside: RegionFiles | None,
) -> list[Caption]:
    """Captions of a data set's images, ready to draw, given each model's input."""
    captions = captioner.describe(generator, images, [record.path for record in records])
    blank = Image.new("RGB", (64, 8), "white")  # features alone, or a picture that has gone
    return [
        replace(caption, image=blank)
        if not picture_exists(record.path)
        else replace(caption, boxes=OutsideSource(outside).boxes(record))
        if outside
        else caption
        for caption, record in zip(captions, records, strict=True)
    ]


def collapse_warning(scores: dict[str, float]) -> str | None:
    if "shuffled_cider" not in scores:
        return None
    if scores["cider"] > LOOKING_MARGIN * scores["shuffled_cider"]:
        return None
    return (
        f"Warning: the model ignores the image. Its CIDEr is {100 * scores['cider']:.1f}, against "
        f"{100 * scores['shuffled_cider']:.1f} with the images shuffled, and "
        f"{scores['distinct_captions']:.0%} of its captions are distinct."
    )
