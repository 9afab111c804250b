"""Self-attention over earlier words during search, without copying their keys and values.

Search reorders its hypotheses at every step. Here each word's key and value are written once,
and a hypothesis holds only their places.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


class WordStore:
    """One layer's keys and values. It only grows, so every earlier state stays valid."""

    def __init__(self, heads: int, head_dim: int) -> None:
        self.keys, self.values = torch.empty(2, 0, heads, head_dim)
        self.count = 0

    def attend(self, places: Tensor, projected: Tensor) -> Tensor:
        """Store a step's words, and attend to those at `places` [R, t], which end with them.

        From queries, keys and values [R, 3H] to [R, H].
        """
        (_, heads, width), (rows, length) = self.keys.shape, places.shape
        query, key, value = projected.view(rows, 3, heads, width).unbind(1)
        start, self.count = self.count, self.count + rows
        if self.count > len(self.keys):
            grown = torch.empty(2, max(4 * self.count, 1024), heads, width)
            grown[0, :start], grown[1, :start] = self.keys[:start], self.values[:start]
            self.keys, self.values = grown
        self.keys[start : self.count], self.values[start : self.count] = key, value

        # With time first, the softmax runs along long rows, which is ten times as fast.
        keys = self.keys.index_select(0, places.T.flatten()).unflatten(0, (length, rows))
        weights = (keys.mul_(query).sum(3) * width**-0.5).flatten(1).softmax(0)  # [t, R * heads]
        vectors = (heads * places[:, None] + torch.arange(heads)[:, None]).flatten(0, 1)
        attended = F.embedding_bag(
            vectors, self.values.flatten(0, 1), per_sample_weights=weights.T.float(), mode="sum"
        )
        return attended.view(rows, -1).to(projected.dtype)
