"""Reranking a search's best captions by how well a contrastive model says they match the image."""

from collections.abc import Callable, Sequence

from torch import Tensor

from carnet.models.kernels import fixed_weights
from carnet.settings.search import SearchSettings
from carnet.text.tokenizer import Tokenizer
from carnet.types import Hypotheses

RERANKED = 8  # the most candidates that are read for an image, unless it needs more captions
TextTower = Callable[[Sequence[str], Tensor], Tensor]  # each caption's cosine with its image vector


def rerank(
    found: Hypotheses,
    pooled: Tensor,
    tokenizer: Tokenizer,
    tower: TextTower,
    settings: SearchSettings,
) -> Hypotheses:
    """Add a multiple of the cosine between the image's and each caption's SigLIP vectors."""
    weight, n_best = settings.rerank, settings.n_best
    best = [hypotheses[: max(RERANKED, n_best)] for hypotheses in found]
    if settings.rerank_margin:  # those that need a still better cosine to win are not read
        bars = [
            min(h.score for h in own[:n_best]) - weight * settings.rerank_margin for own in best
        ]
        best = [[h for h in own if h.score >= bar] for own, bar in zip(best, bars, strict=True)]
    texts = [tokenizer.decode(each.tokens) for own in best for each in own]
    images = pooled[[image for image, own in enumerate(best) for _ in own]]
    with fixed_weights():
        cosines = iter(tower(texts, images).tolist())
    scored = [[h._replace(score=h.score + weight * next(cosines)) for h in own] for own in best]
    return [sorted(own, key=lambda each: (each.cut, -each.score)) for own in scored]
