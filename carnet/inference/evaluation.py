"""A checkpoint's captions and scores on a split, for the end of a run and for evaluate.py."""

import random
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self

from PIL import Image
from tqdm import tqdm

from carnet import __version__
from carnet.data.batches import SearchBatches
from carnet.data.corpus import Corpus, load_usable_corpus
from carnet.data.demo import object_word_accuracy
from carnet.data.features.region_files import RegionFiles, open_outside_features
from carnet.data.features.sources import CachedSource, OutsideSource, PixelSource, Source
from carnet.data.pixels import CENTRE
from carnet.data.records import Record
from carnet.errors import CarnetError, require
from carnet.inference.caption import Caption
from carnet.inference.captioner import Captioner
from carnet.metrics import score_images
from carnet.metrics.scoring import score_leniently, tokenised
from carnet.search.generation import Generator
from carnet.settings.config import check_values, overridden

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
        data: Mapping[str, Any],
        encoder: Mapping[str, Any],
        search: Mapping[str, Any],
    ) -> Self:
        """On the data set that `data` names, or else on the checkpoint's own, perhaps moved."""
        trained = captioner.checkpoints[0].config
        if "name" not in data:
            data = overridden(trained["data"], data) | {"download": False}
        data = {**data, "tokenizer": captioner.tokenizer.unit}
        check_values({"data": data})
        outside = open_outside_features(overridden(trained["encoder"], encoder))
        corpus = load_usable_corpus(data, outside, partial(print, file=sys.stderr))
        return cls(captioner, corpus, outside, search)

    def is_unchanged(self, split: str) -> bool:
        """Whether the split is the one that the checkpoint was trained beside."""
        return self.corpus.fingerprint[split] == self.captioner.checkpoints[0].fingerprint[split]

    def captions(self, split: str) -> list[str]:
        records = self.corpus.splits[split]
        require(records, f"The {split} split has no images.")
        per_model = [SearchBatches(records, source) for source in self.sources(records)]
        generator = self.captioner.generator(**self.search)
        captions: list[str] = []
        with tqdm(total=len(records), desc=f"Captioning {split}", delay=2, leave=False) as bar:
            for number in range(len(per_model[0])):
                images = [batches[number].images for batches in per_model]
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
        unit = self.corpus.tokenizer.unit
        candidates, references = tokenised(captions, [r.captions for r in records], unit)
        scores = score_leniently(candidates, references, with_meteor)
        if self.corpus.name == "demo":
            scores["object_words"] = object_word_accuracy(captions, records)
        if len(records) > 1:
            # Moving the captions one place round a shuffled ring is shuffling the images.
            ring = random.Random(0).sample(range(len(records)), len(records))
            moved = [candidates[index] for index in ring[1:] + ring[:1]]
            shuffled = score_images(moved, [references[index] for index in ring]).corpus()
            scores["shuffled_cider"] = shuffled["cider"]
        return scores

    def protocol(self) -> dict[str, Any]:
        """What must be equal for scores to be comparable."""
        splits = self.corpus.splits
        return {
            "fingerprint": self.corpus.fingerprint,
            "tokenizer": "ptb" if self.corpus.tokenizer.unit == "words" else "characters",
            "references": {s: sum(len(r.captions) for r in splits[s]) for s in ("val", "test")},
            "search": asdict(self.captioner.settings.updated(self.search)),
            "version": __version__,
        }

    def sources(self, records: Sequence[Record]) -> list[Source]:
        sources: list[Source] = []
        for model, checkpoint in zip(
            self.captioner.models, self.captioner.checkpoints, strict=True
        ):
            if model.backbone is None:
                if self.outside is None:
                    raise CarnetError("In an ensemble, put the model on outside features first.")
                sources.append(OutsideSource(self.outside))
            elif checkpoint.tuned:
                sources.append(PixelSource(model.backbone.preprocessing))
            else:
                cached = CachedSource(model.backbone, self.corpus.digests, model.head.reads_regions)
                cached.fill(model.backbone, records)
                sources.append(cached)
        return sources


def examples(
    captioner: Captioner, generator: Generator, sources: Sequence[Source], records: Sequence[Record]
) -> list[Caption]:
    """Captions of a data set's images, ready to draw."""
    images = [source.read(records, [CENTRE] * len(records)) for source in sources]
    captions = captioner.describe(generator, images, [record.path for record in records])
    if isinstance(outside := sources[0], OutsideSource):
        return [
            replace(caption, boxes=outside.boxes(record))
            if record.path.is_file()
            else replace(caption, image=Image.new("RGB", (64, 8), "white"))  # features alone
            for caption, record in zip(captions, records, strict=True)
        ]
    return captions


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
