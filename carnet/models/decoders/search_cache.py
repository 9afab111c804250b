"""Self-attention over earlier words during search, without copying their keys and values.

Search reorders its hypotheses at every step. Here each word's key and value are written once,
and a hypothesis holds only their places.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from carnet.models.kernels import is_accelerated

FEW_ROWS = 32  # copying that many costs less than the extra operations here


def is_worth_storing(tokens: Tensor) -> bool:
    is_search = is_accelerated() and tokens.is_cpu and not torch.is_grad_enabled()
    return is_search and len(tokens) > FEW_ROWS


class WordStore:
    """One layer's keys and values. It only grows, so every earlier state stays valid."""

    def __init__(self, cache: Tensor) -> None:
        self.words = (
            cache.transpose(1, 2).flatten(0, 1).unflatten(1, (2, cache.shape[1] // 2)).float()
        )
        self.count = len(self.words)  # of the rows of `words` [n, 2, heads, d] that are in use

    def attend(self, places: Tensor, projected: Tensor) -> Tensor:
        """Store a step's words, and attend to those at `places` [R, t], which end with them.

        From queries, keys and values [R, 3H] to [R, H].
        """
        (size, _, heads, width), (rows, length) = self.words.shape, places.shape
        start, self.count = self.count, self.count + rows
        if self.count > size:
            old, self.words = self.words, torch.empty(4 * self.count, 2, heads, width)
            self.words[:start] = old[:start]
        query, self.words[start : self.count] = projected.view(rows, 3, heads, -1).split([1, 2], 1)

        # With time first, the softmax runs along long rows, which is ten times as fast.
        keys = self.words.flatten(0, 1).index_select(0, 2 * places.T.flatten())
        scores = keys.view(length, rows, heads, width).mul_(query[:, 0]).sum(3) * width**-0.5
        weights = scores.view(length, -1).softmax(0).T  # [R * heads, t]
        values = (2 * places[:, None] + 1) * heads + torch.arange(heads)[:, None]
        attended = F.embedding_bag(
            values.flatten(0, 1), self.words.flatten(0, 2), per_sample_weights=weights, mode="sum"
        )
        return attended.view(rows, -1).to(projected.dtype)


class StoredWords(NamedTuple):
    """A decoder's state, in place of each layer's keys and values [R, 2 * heads, t, d]."""

    places: Tensor  # [R, t] of each hypothesis's words, in every store
    stores: list[WordStore]  # per layer; a list, which search does not reorder

    @classmethod
    def of(cls, cache: Sequence[Tensor]) -> Self:
        rows, _, length, _ = cache[0].shape
        return cls(torch.arange(rows * length).view(rows, length), list(map(WordStore, cache)))

    def with_next_places(self) -> Self:
        new = self.stores[0].count + torch.arange(len(self.places))
        return self._replace(places=torch.cat([self.places, new[:, None]], dim=1))
