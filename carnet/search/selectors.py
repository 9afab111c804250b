"""How each image's hypotheses are extended: by the best tokens, or by drawn ones."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Extensions(NamedTuple):
    """Each [B, choices]. Only an image's first `width` may end a hypothesis."""

    scores: Tensor
    parents: Tensor  # places among the image's hypotheses
    tokens: Tensor


class Selector(Protocol):
    width: int  # hypotheses kept per image

    def __call__(self, log_probs: Tensor, scores: Tensor, lineage: Tensor, step: int) -> Extensions:
        """`log_probs` is [B, W, V]. `scores` and `lineage`, the first choice made, are [B, W]."""


@dataclass
class TopK:
    """Beam search, which is greedy at width 1."""

    width: int

    def __call__(self, log_probs: Tensor, scores: Tensor, lineage: Tensor, step: int) -> Extensions:
        # Each beam can end in one way, so twice the width always leaves enough that go on.
        totals = log_probs.add_(scores[..., None]).flatten(1)
        best, places = totals.topk(min(2 * self.width, totals.shape[1]))
        vocabulary_size = log_probs.shape[2]
        return Extensions(best, places // vocabulary_size, places % vocabulary_size)


@dataclass
class Sampler:
    """Independent samples, by temperature, then top-k, then top-p (Holtzman et al. 2020)."""

    width: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    generator: torch.Generator | None = None
    shared_draws: bool = False  # every image gets the same random numbers, whatever its batch

    def __call__(self, log_probs: Tensor, scores: Tensor, lineage: Tensor, step: int) -> Extensions:
        images = len(scores)
        shape = (1 if self.shared_draws else images, self.width)
        draws = torch.rand(shape, generator=self.generator).to(scores.device).expand(images, -1)
        # The first step draws every sample from one row; later steps draw one from each.
        draws = draws[:, None] if step == 0 else draws.gather(1, lineage)[..., None]

        cumulative = self._probabilities(log_probs).cumsum_(2)
        thresholds = (1 - draws) * cumulative[..., -1:]  # above zero: a banned token is never hit
        tokens = torch.searchsorted(cumulative, thresholds).clamp_(max=log_probs.shape[2] - 1)
        totals = scores[..., None] + log_probs.gather(2, tokens)
        parents = torch.arange(scores.shape[1], device=scores.device)[:, None].expand_as(tokens)
        return Extensions(totals.flatten(1), parents.flatten(1), tokens.flatten(1))

    def _probabilities(self, log_probs: Tensor) -> Tensor:
        probs = (log_probs if self.temperature == 1 else log_probs / self.temperature).softmax(2)
        if not self.top_k and self.top_p == 1:
            return probs
        best, tokens = probs.topk(min(self.top_k or probs.shape[2], probs.shape[2]))
        mass_before = (best.cumsum(2) - best) / best.sum(2, keepdim=True)
        return torch.zeros_like(probs).scatter_(2, tokens, best * (mass_before < self.top_p))
