"""How each image's hypotheses are extended: by the best tokens, or by drawn ones."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from carnet.models.layout import to_device

BLOCK = 64  # tokens whose probabilities are summed before a draw looks among them
FEW_PROBABILITIES = 2**16  # for which one running sum is faster than blocks


class Beams(NamedTuple):
    """Hypotheses: each [B, W]."""

    scores: np.ndarray  # -inf marks a spare place
    rows: np.ndarray  # of the decoder
    labels: np.ndarray  # the selector's own; the remainder by its `groups` is the group


class Extensions(NamedTuple):
    """Each [B, groups * lists, choices], in order of preference.

    Only a list's first `width` may end a hypothesis, and its first `width` that do not end go on.
    """

    beams: Beams  # with the new scores and labels, and their parents' rows
    parents: np.ndarray  # places among the image's hypotheses
    tokens: np.ndarray


class Selector(Protocol):
    width: int  # hypotheses in a list
    groups: int  # each has its own pool of `width` captions
    lists: int  # of each group
    repeats: bool  # whether two of an image's hypotheses can be the same

    def __call__(self, log_probs: Tensor, beams: Beams, step: int) -> Extensions:
        """`log_probs` is [R, V], and may be changed."""


@dataclass
class TopK:
    """Beam search, which is greedy at width 1."""

    width: int
    groups, lists, repeats = 1, 1, False

    def __call__(self, log_probs: Tensor, beams: Beams, step: int) -> Extensions:
        values, tokens = best_tokens(log_probs, self.width + 1)
        image = np.arange(len(beams.rows))[:, None, None]
        totals = (beams.scores[..., None] + values[beams.rows]).reshape(len(image), 1, -1)
        # Each beam can end in one way, so twice the width always leaves enough that go on.
        order = (-totals).argsort(kind="stable")[..., : 2 * self.width]
        parents, columns = np.divmod(order, values.shape[1])
        rows = beams.rows[image, parents]
        chosen = Beams(totals[image, 0, order], rows, np.zeros_like(rows))
        return Extensions(chosen, parents, tokens[rows, columns])


def best_tokens(log_probs: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's highest log-probabilities [R, count], and their tokens."""
    values, tokens = log_probs.topk(min(count, log_probs.shape[1]))
    return values.float().cpu().numpy(), tokens.cpu().numpy()


@dataclass
class Sampler:
    """Independent samples, by temperature, then top-k, then top-p (Holtzman et al. 2020)."""

    width: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    generator: torch.Generator | None = None
    shared_draws: bool = False  # every image gets the same random numbers, whatever its batch
    groups, lists, repeats = 1, 1, True

    def __call__(self, log_probs: Tensor, beams: Beams, step: int) -> Extensions:
        """A sample's label is its number, which chooses its random numbers."""
        image, parents = np.indices((len(beams.rows), beams.rows.shape[1] if step else self.width))
        if step == 0:  # every sample begins from the one hypothesis
            beams = Beams(beams.scores, beams.rows.repeat(self.width, 1), parents)
            parents = np.zeros_like(parents)
        shape = (1 if self.shared_draws else len(image), self.width)
        draws = torch.rand(shape, generator=self.generator).expand(len(image), -1).numpy()
        rows, own = (
            to_device(x.ravel(), log_probs) for x in (beams.rows, draws[image, beams.labels])
        )
        drawn = draw_tokens(self._probabilities(log_probs), rows, own)
        gains, tokens = (
            x.cpu().numpy().reshape(len(image), 1, -1)
            for x in (log_probs[rows, drawn].float(), drawn)
        )
        scores, *others = (each[:, None] for each in beams)
        return Extensions(Beams(scores + gains, *others), parents[:, None], tokens)

    def _probabilities(self, log_probs: Tensor) -> Tensor:
        probs = (log_probs if self.temperature == 1 else log_probs / self.temperature).softmax(1)
        if not self.top_k and self.top_p == 1:
            return probs
        best, tokens = probs.topk(min(self.top_k or probs.shape[1], probs.shape[1]))
        mass_before = (best.cumsum(1) - best) / best.sum(1, keepdim=True)
        return torch.zeros_like(probs).scatter_(1, tokens, best * (mass_before < self.top_p))


def draw_tokens(probs: Tensor, rows: Tensor, draws: Tensor) -> Tensor:
    """For each of `rows` [n], the token at which its cumulative probability reaches 1 - draw.

    For many rows it finds the block first, as a running sum over the whole vocabulary is slow.
    """
    size, blocks = probs.shape[1], probs.shape[1] // BLOCK
    shares = 1 - draws[:, None]  # above zero: a banned token is never hit
    if len(rows) * size < FEW_PROBABILITIES:
        sums = probs.index_select(0, rows).cumsum_(1)
        return torch.searchsorted(sums, shares * sums[:, -1:])[:, 0].clamp_(max=size - 1)
    whole, rest = probs.split([blocks * BLOCK, size % BLOCK], dim=1)
    sums = torch.cat([whole.unflatten(1, (blocks, BLOCK)).sum(2), rest.sum(1, keepdim=True)], 1)
    before = F.pad(sums.cumsum(1), (1, 0)).index_select(0, rows)
    targets = shares * before[:, -1:]
    block = (torch.searchsorted(before, targets) - 1).clamp_(0, blocks)
    tokens = block * BLOCK + torch.arange(BLOCK, device=probs.device)
    own = probs.take(rows[:, None] * size + tokens.clamp(max=size - 1))
    within = own.masked_fill_(tokens >= size, 0).cumsum_(1)
    targets = (targets - before.gather(1, block)).minimum(within[:, -1:])
    return (block * BLOCK + torch.searchsorted(within, targets))[:, 0].clamp_(max=size - 1)
