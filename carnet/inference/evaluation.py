"""A checkpoint's captions and scores on a split, for the end of a run and for evaluate.py."""

import random
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from carnet import __version__
from carnet.data.batches import SEARCH_BATCH, plain_batch, split_into_batches
from carnet.data.corpus import Corpus, load_usable_corpus
from carnet.data.demo import object_word_accuracy
from carnet.data.features.region_files import RegionFiles, open_outside_features
from carnet.data.features.sources import ImageSources, OutsideSource, Source
from carnet.data.records import Record
from carnet.errors import require
from carnet.inference.caption import Caption
from carnet.inference.captioner import Captioner
from carnet.metrics.scoring import Scorer
from carnet.search.generation import Generator
from carnet.settings.data import DataSettings
from carnet.settings.model import FeaturePaths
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
    ) -> Self:
        trained = captioner.checkpoints[0].settings
        data = replace(data, tokenizer=trained.data.tokenizer)
        outside = open_outside_features(features.applied_to(trained.encoder))
        corpus = load_usable_corpus(data, outside, partial(print, file=sys.stderr))
        return cls(captioner, corpus, outside, search)

    def is_unchanged(self, split: str) -> bool:
        """Whether the split is the one that the checkpoint was trained beside."""
        return self.corpus.fingerprint[split] == self.captioner.checkpoints[0].fingerprint[split]

    def captions(self, split: str) -> list[str]:
        records = self.corpus.splits[split]
        require(records, f"The {split} split has no images.")
        sources = self.sources(records)
        generator = self.captioner.generator(**self.search)
        captions: list[str] = []
        with tqdm(total=len(records), desc=f"Captioning {split}", delay=2, leave=False) as bar:
            for indices in split_into_batches(np.arange(len(records)), SEARCH_BATCH):
                images = [plain_batch(records, indices, source).images for source in sources]
                found = self.captioner.generate(generator, images)
                captions += [self.captioner.text(each.tokens) for each in found]
                bar.update(len(found))
        return captions

    def predictions(self, split: str, captions: Sequence[str]) -> list[dict[str, Any]]:
        """In COCO's results format."""
        return [
            {"image_id": record.image_id, "caption": caption, "file_name": record.path.name}
            for record, caption in zip(self.corpus.splits[split], captions, strict=True)
        ]

    def scores(self, split: str, captions: Sequence[str], with_meteor: bool) -> dict[str, float]:
        """The scores, what the captions are like, and how they score on the wrong images."""
        records = self.corpus.splits[split]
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
        tokenizer = self.captioner.checkpoints[0].settings.data.tokenizer
        return Scorer([record.captions for record in records], tokenizer)

    def protocol(self) -> dict[str, Any]:
        """What must be equal for scores to be comparable."""
        splits = self.corpus.splits
        return {
            "fingerprint": self.corpus.fingerprint,
            "tokenizer": self.scorer(splits["val"] or splits["train"]).protocol,
            "references": {s: sum(len(r.captions) for r in splits[s]) for s in ("val", "test")},
            "search": asdict(self.captioner.settings.updated(self.search)),
            "version": __version__,
        }

    def sources(self, records: Sequence[Record]) -> list[Source]:
        sources: list[Source] = []
        for model, checkpoint in zip(
            self.captioner.models, self.captioner.checkpoints, strict=True
        ):
            require(
                model.backbone or self.outside,
                "In an ensemble, put the model on outside features first.",
            )
            own = ImageSources(
                model.backbone, self.outside, self.corpus.digests, model.head.reads_regions
            )
            sources.append(own.direct() if checkpoint.tuned else own.cached(records))
        return sources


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
        if not record.path.is_file()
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
