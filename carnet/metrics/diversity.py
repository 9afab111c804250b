"""How an image's several captions differ from each other (Shetty et al., 2017)."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import ClassVar

import numpy as np

from carnet.metrics.bleu import bleu, mutual_bleu_counts
from carnet.metrics.cider import COUNTED_AT_ONCE
from carnet.metrics.ngrams import PackedCaptions
from carnet.metrics.plugins import Metric, Result, Sample, Score

Captions = list[list[str]]  # one image's, as tokens


class Diversity(Metric):
    scores: ClassVar[Mapping[str, Score]] = {
        "div1": Score("Div-1"),
        "div2": Score("Div-2"),
        "mbleu4": Score("mBLEU-4", higher_is_better=False),
    }
    needs = ("alternatives",)

    def __call__(self, samples: Sequence[Sample]) -> dict[str, Result]:
        sets = [list(map(each.tokenize, (each.caption, *each.alternatives))) for each in samples]
        # As in the authors' code, an image with too few captions repeats its last one.
        size = max(2, *map(len, sets))
        sets = [own + own[-1:] * (size - len(own)) for own in sets]
        return {
            "div1": [_distinct_ngrams_per_word(own, 1) for own in sets],
            "div2": [_distinct_ngrams_per_word(own, 2) for own in sets],
            "mbleu4": _mutual_bleu(sets),
        }


def _distinct_ngrams_per_word(captions: Captions, n: int) -> float:
    ngrams = {tuple(own[at : at + n]) for own in captions for at in range(len(own) - n + 1)}
    return len(ngrams) / max(sum(map(len, captions)), 1)


def _mutual_bleu(sets: Sequence[Captions]) -> float:
    """The mean, over ranks, of the corpus BLEU-4 of that rank's captions against the others."""
    ids: dict[str, int] = defaultdict(itertools.count().__next__)
    totals = np.zeros((1, 1))
    for start in range(0, len(sets), COUNTED_AT_ONCE):
        part = sets[start : start + COUNTED_AT_ONCE]
        counts = mutual_bleu_counts(PackedCaptions.pack(part, ids.__getitem__))
        totals = totals + counts.reshape(len(part), len(part[0]), -1).sum(0)  # [ranks, counts]
    return fmean(bleu(own)[-1] for own in totals)
