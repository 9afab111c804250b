"""How an image's several captions differ from each other (Shetty et al., 2017)."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import ClassVar

from carnet.metrics.plugins import Metric, Result, Sample, Score
from carnet.metrics.scores import score_images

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
            "mbleu4": fmean(_bleu_against_the_rest(sets, rank) for rank in range(size)),
        }


def _distinct_ngrams_per_word(captions: Captions, n: int) -> float:
    ngrams = {tuple(own[at : at + n]) for own in captions for at in range(len(own) - n + 1)}
    return len(ngrams) / max(sum(map(len, captions)), 1)


def _bleu_against_the_rest(sets: Sequence[Captions], rank: int) -> float:
    """Corpus BLEU-4 of each image's caption of this rank, with its others as the references."""
    others = [own[:rank] + own[rank + 1 :] for own in sets]
    return score_images([own[rank] for own in sets], others).corpus()["bleu4"]
