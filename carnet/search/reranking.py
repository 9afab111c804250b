"""Reranking a search's best captions by how well a contrastive model says they match the image."""

from collections.abc import Callable, Sequence

from torch import Tensor

from carnet.models.kernels import fixed_weights
from carnet.text.tokenizer import Tokenizer
from carnet.types import Hypotheses

RERANKED = 8  # candidates per image that the text tower reads
TextTower = Callable[[Sequence[str], Tensor], Tensor]  # each caption's cosine with its image vector


def rerank(
    found: Hypotheses,
    pooled: Tensor,
    tokenizer: Tokenizer,
    tower: TextTower,
    weight: float,
    n_best: int = 1,
) -> Hypotheses:
    """Add `weight` times the cosine between the image's and each caption's SigLIP vectors."""
    best = [hypotheses[: max(RERANKED, n_best)] for hypotheses in found]
    texts = [tokenizer.decode(each.tokens) for own in best for each in own]
    images = pooled[[image for image, own in enumerate(best) for _ in own]]
    with fixed_weights():
        cosines = iter(tower(texts, images).tolist())
    scored = [[h._replace(score=h.score + weight * next(cosines)) for h in own] for own in best]
    return [sorted(own, key=lambda each: (each.cut, -each.score)) for own in scored]
