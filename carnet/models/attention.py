"""Attention over an image's regions, shared by all of its captions or beams."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from carnet.errors import require
from carnet.models.kernels import Linear, additive_scores
from carnet.models.layout import Groups
from carnet.settings.values import Few, Width
from carnet.types import Memory


class Keys(NamedTuple):
    """What attention computes once per image."""

    keys: Tensor
    values: Tensor
    mask: Tensor | None  # [B, N]


class Attention(nn.Module, ABC):
    context_dim: int

    @abstractmethod
    def prepare(self, memory: Memory) -> Keys: ...

    @abstractmethod
    def forward(self, query: Tensor, keys: Keys, groups: Groups) -> tuple[Tensor, Tensor]:
        """A context [R, context_dim] and its weights [R, N] for each query [R, query_dim]."""


MakeAttention = Callable[[int], Attention]  # from the width of the queries


def _normalise(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Softmax over the real regions, for scores [B, ..., N]."""
    if mask is not None:
        padding = ~mask.view(mask.shape[0], *[1] * (scores.dim() - 2), -1)
        scores = scores.masked_fill(padding, -torch.inf)
    return scores.softmax(-1)


class SoftAttention(Attention):
    """Additive attention with a gate on the context (Xu et al. 2015, section 4.2)."""

    def __init__(self, query_dim: int, memory_dim: int, attention_dim: Width, gate: bool):
        super().__init__()
        self.key = Linear(memory_dim, attention_dim)
        self.query = Linear(query_dim, attention_dim, bias=False)
        self.score = nn.Parameter(torch.empty(attention_dim).normal_(std=attention_dim**-0.5))
        self.gate = Linear(query_dim, memory_dim) if gate else None
        self.context_dim = memory_dim

    def prepare(self, memory: Memory) -> Keys:
        assert memory.regions is not None
        keys = self.key(memory.regions)  # a processor scores them in float32, at every word
        return Keys(keys.to(self.score.dtype) if keys.is_cpu else keys, memory.regions, memory.mask)

    def forward(self, query: Tensor, keys: Keys, groups: Groups) -> tuple[Tensor, Tensor]:
        queries = groups.table(self.query(query), keys.keys.shape[0])  # [B, S, A]
        alpha = _normalise(additive_scores(keys.keys, queries, self.score), keys.mask)
        context = groups.rows(alpha @ keys.values)
        if self.gate is not None:
            context = self.gate(query).sigmoid() * context
        return context, groups.rows(alpha)


class DotAttention(Attention):
    """Multi-head scaled dot-product attention (Vaswani et al. 2017). Maps average the heads."""

    def __init__(self, query_dim: int, memory_dim: int, attention_dim: Width, heads: Few):
        super().__init__()
        require(
            attention_dim % heads == 0,
            f"attention_dim={attention_dim} must be a multiple of attention.heads={heads}.",
        )
        self.query = Linear(query_dim, attention_dim)
        self.key = Linear(memory_dim, attention_dim, bias=False)
        self.value = Linear(memory_dim, attention_dim)
        self.heads = heads
        self.context_dim = attention_dim

    def prepare(self, memory: Memory) -> Keys:
        keys = split_heads(self.key(memory.regions), self.heads)  # [B, heads, N, d]
        values = split_heads(self.value(memory.regions), self.heads)
        return Keys((keys * keys.shape[-1] ** -0.5).contiguous(), values.contiguous(), memory.mask)

    def forward(self, query: Tensor, keys: Keys, groups: Groups) -> tuple[Tensor, Tensor]:
        queries = split_heads(groups.table(self.query(query), keys.keys.shape[0]), self.heads)
        alpha = _normalise(queries @ keys.keys.mT, keys.mask)  # [B, heads, S, N]
        return groups.rows(join_heads(alpha @ keys.values)), groups.rows(alpha.mean(1))


def split_heads(vectors: Tensor, heads: int) -> Tensor:
    """[B, S, heads * d] to [B, heads, S, d]"""
    return vectors.unflatten(2, (heads, -1)).transpose(1, 2)


def join_heads(vectors: Tensor) -> Tensor:
    return vectors.transpose(1, 2).flatten(2)
