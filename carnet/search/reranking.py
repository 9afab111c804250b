"""Reranking a search's best captions by how well a contrastive model says they match the image."""

from collections.abc import Callable, Sequence

from torch import Tensor

from carnet.models.kernels import fixed_weights
from carnet.text.tokenizer import Tokenizer
from carnet.types import Hypotheses

RERANKED = 8  # candidates per image that the text tower reads
TextTower = Callable[[Sequence[str], Tensor], Tensor]  # each caption's cosine with an image vector


def rerank(
    found: Hypotheses,
    pooled: Tensor,
    tokenizer: Tokenizer,
    tower: TextTower,
    weight: float,
    n_best: int = 1,
) -> Hypotheses:
    """Add `weight` times the cosine between the image's and each caption's SigLIP vectors."""
    reranked = []
    with fixed_weights():
        for hypotheses, image in zip(found, pooled, strict=True):
            best = hypotheses[: max(RERANKED, n_best)]
            cosines = tower([tokenizer.decode(each.tokens) for each in best], image).tolist()
            best = [
                h._replace(score=h.score + weight * c) for h, c in zip(best, cosines, strict=True)
            ]
            reranked.append(sorted(best, key=lambda each: (each.cut, -each.score)))
    return reranked
