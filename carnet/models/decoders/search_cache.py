"""Self-attention over earlier words during search, without copying their keys and values.

Search reorders its hypotheses at every step. Here each word's key and value are written once,
and a hypothesis holds only their places.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

FEW_ROWS = 32  # for which torch's own kernel is faster, as it is one call


class WordStore:
    """One layer's keys and values. It only grows, so every earlier state stays valid."""

    def __init__(self, heads: int, head_dim: int) -> None:
        self.words = torch.empty(0, 2, heads, head_dim)
        self.count = 0

    def attend(self, places: Tensor, projected: Tensor) -> Tensor:
        """Store a step's words, and attend to those at `places` [R, t], which end with them.

        From queries, keys and values [R, 3H] to [R, H].
        """
        (size, _, heads, width), (rows, length) = self.words.shape, places.shape
        start, self.count = self.count, self.count + rows
        if self.count > size:
            old, self.words = self.words, torch.empty(4 * self.count + 1024, 2, heads, width)
            self.words[:start] = old[:start]
        query, self.words[start : self.count] = projected.view(rows, 3, heads, -1).split([1, 2], 1)
        if rows <= FEW_ROWS:
            own = self.words.index_select(0, places.flatten()).view(rows, length, 2, heads, width)
            key, value = own.permute(2, 0, 3, 1, 4).unbind()
            query = query.view(rows, heads, 1, width).float()
            return F.scaled_dot_product_attention(query, key, value).flatten(1).to(projected.dtype)

        # With time first, the softmax runs along long rows, which is ten times as fast.
        keys = self.words.flatten(0, 1).index_select(0, 2 * places.T.flatten())
        scores = keys.view(length, rows, heads, width).mul_(query[:, 0]).sum(3) * width**-0.5
        weights = scores.view(length, -1).softmax(0).T  # [R * heads, t]
        values = (2 * places[:, None] + 1) * heads + torch.arange(heads)[:, None]
        attended = F.embedding_bag(
            values.flatten(0, 1), self.words.flatten(0, 2), per_sample_weights=weights, mode="sum"
        )
        return attended.view(rows, -1).to(projected.dtype)
