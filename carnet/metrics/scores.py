"""Every score that needs no Java, for a corpus with one candidate an image."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from carnet.errors import require
from carnet.metrics.accuracy import accuracy
from carnet.metrics.bleu import bleu, bleu_counts
from carnet.metrics.cider import COUNTED_AT_ONCE, DocumentFrequencies, cider
from carnet.metrics.ngrams import PackedCaptions, find_overlaps
from carnet.metrics.rouge import rouge_l
from carnet.metrics.words import is_word

ONE_PASS_IMAGES = 50_000  # more are scored in parts, which counts the references twice
_BLEU_KEYS = ("bleu1", "bleu2", "bleu3", "bleu4")
SCORE_KEYS = ("accuracy", *_BLEU_KEYS, "rouge_l", "cider")


@dataclass(frozen=True, eq=False)
class ImageScores:
    per_image: dict[str, np.ndarray]  # accuracy, rouge_l and cider, each [images]
    bleu_counts: np.ndarray  # [images, counts]: corpus BLEU is not a mean over images

    def corpus(self, weights: np.ndarray | None = None) -> dict[str, float]:
        """The scores of all the images, each counted `weights` times, on coco-caption's scale.

        One image has no CIDEr, which weighs an n-gram by the other images that lack it.
        Those weights are always the whole corpus's.
        """
        images = len(self.bleu_counts)
        weights = np.ones(images) if weights is None else np.asarray(weights, float)
        scores = {key: weights @ values / weights.sum() for key, values in self.per_image.items()}
        scores.update(zip(_BLEU_KEYS, bleu(weights @ self.bleu_counts), strict=True))
        return {key: float(scores[key]) for key in SCORE_KEYS if key != "cider" or images > 1}


def score_images(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> ImageScores:
    """Scores each image's candidate against that image's references. Captions are token lists."""
    require_corpus(candidates, references)
    ids: dict[str, int] = defaultdict(itertools.count().__next__)
    if len(candidates) <= ONE_PASS_IMAGES:
        return _score_part(candidates, references, ids, None)
    # The n-gram tables of all the images would take gigabytes.
    frequencies = DocumentFrequencies.count(
        [[ids[token] for token in caption] for caption in own] for own in references
    )
    spans = (slice(at, at + COUNTED_AT_ONCE) for at in range(0, len(candidates), COUNTED_AT_ONCE))
    parts = [_score_part(candidates[span], references[span], ids, frequencies) for span in spans]
    return ImageScores(
        {
            key: np.concatenate([each.per_image[key] for each in parts])
            for key in parts[0].per_image
        },
        np.concatenate([each.bleu_counts for each in parts]),
    )


def _score_part(
    candidates: Sequence[Sequence[str]],
    references: Sequence[Sequence[Sequence[str]]],
    ids: dict[str, int],
    frequencies: DocumentFrequencies | None,
) -> ImageScores:
    """Without `frequencies`, these images are the whole corpus."""
    overlaps = find_overlaps(
        PackedCaptions.pack([[candidate] for candidate in candidates], ids.__getitem__),
        PackedCaptions.pack(references, ids.__getitem__),
    )
    non_words = np.array([ids[token] for token in ids if not is_word(token)], np.int64)
    tables = [overlap.references for overlap in overlaps]
    per_image = {
        "accuracy": accuracy(overlaps[0], non_words),
        "rouge_l": np.fromiter(map(rouge_l, candidates, references, strict=True), float),
        "cider": cider(overlaps, frequencies or DocumentFrequencies.from_tables(tables)),
    }
    return ImageScores(per_image, bleu_counts(overlaps))


def require_corpus(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> None:
    require(len(candidates), "There are no captions to score.")
    require(
        len(candidates) == len(references),
        f"There are captions for {len(candidates)} images but references for {len(references)}.",
    )
    require(all(map(len, references)), "Every image needs at least one reference to be scored.")
