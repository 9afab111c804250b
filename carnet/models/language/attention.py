"""Self-attention in which an image's captions share the keys and values of its prefix.

The network is given tokens laid end to end, without padding. Each of its layers calls `_attend`,
through transformers' attention interface, and that asks the layout in force what belongs together.
Shapes: P prefix tokens, S an image's caption tokens, W its beams, K key heads, G queries for each.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from carnet.errors import require
from carnet.models.layout import Groups

ATTENTION = "carnet_shared_prefix"
Cache = tuple[tuple[Tensor, Tensor], ...]  # each layer's keys and values: [rows, K, tokens, d]


class Prefix(NamedTuple):
    cache: Cache  # a row per image
    mask: Tensor  # [B, P], false for a padded region


class Layout(ABC):
    def __init__(self, tokens: int, longest: int, allowed: Tensor) -> None:
        self.tokens = tokens  # the network may be given more, which are padding
        self.longest = longest  # the most tokens that a query can see
        self.bias = torch.zeros_like(allowed, dtype=torch.float32).masked_fill_(
            ~allowed, -torch.inf
        )
        self.softcap: float | None = None  # of the scores, as in Gemma 2
        self.layer = 0
        self.cache: list[tuple[Tensor, Tensor]] = []  # what the layers so far leave for later

    @abstractmethod
    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """From scaled queries [n, K, G, d], and keys and values [n, K, d], to [n, K, G, d]."""

    def weights(self, scores: Tensor) -> Tensor:
        if self.softcap:
            scores = (scores / self.softcap).tanh() * self.softcap
        self.bias = self.bias.to(scores.dtype)
        return (scores + self.bias).softmax(-1)

    def attend_in_tables(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Queries [B, S, K, G, d] over keys and values [B, K, T, d], to [B * S, K, G, d]."""
        query = query.permute(0, 2, 3, 1, 4)
        scores = (query.flatten(2, 3) @ key.mT).unflatten(2, query.shape[2:4])  # [B, K, G, S, T]
        output = self.weights(scores).flatten(2, 3) @ value
        return output.view(query.shape).permute(0, 3, 1, 2, 4).flatten(0, 1)


class Prefixes(Layout):
    """Each image's prompt and regions, which see what is before them."""

    def __init__(self, mask: Tensor) -> None:
        itself = torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)  # for padding
        super().__init__(
            mask.numel(), mask.shape[1], (mask[:, None] | itself).tril()[:, None, None]
        )
        self.shape = mask.shape

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        key, value = (x.unflatten(0, self.shape).transpose(1, 2).contiguous() for x in (key, value))
        self.cache.append((key, value))
        return self.attend_in_tables(query.unflatten(0, self.shape), key, value)


class WholeCaptions(Layout):
    """Teacher forcing. An image's captions form one sequence, in which each sees only itself."""

    def __init__(self, prefix: Prefix, images: Groups, caption: Tensor, longest: int) -> None:
        owner = images.table(caption[:, None] + 1, len(prefix.mask))  # [B, S, 1]; 0 is padding
        shared = prefix.mask[:, None].expand(-1, images.width, -1)
        allowed = torch.cat([shared, (owner == owner.mT).tril()], dim=2)  # the block mask
        super().__init__(len(caption), prefix.mask.shape[1] + longest, allowed[:, None, None])
        self.prefix, self.images = prefix, images

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, *own = (self.images.table(x, len(self.bias)) for x in (query, key, value))
        pairs = zip(self.prefix.cache[self.layer], own, strict=True)
        key, value = (torch.cat([shared, x.transpose(1, 2)], dim=2) for shared, x in pairs)
        return self.images.rows(self.attend_in_tables(query, key, value)[None])


class NextTokens(Layout):
    """A step of search, in which the prefix is never copied for a beam."""

    def __init__(self, prefix: Prefix, past: Cache, images: Groups) -> None:
        rows, _, done, _ = past[0][0].shape
        allowed = F.pad(prefix.mask, (0, done + 1), value=True)[images.owners(rows, prefix.mask)]
        super().__init__(rows, allowed.shape[1], allowed[:, None, None])
        self.prefix, self.past, self.images = prefix, past, images
        self.positions = allowed.sum(1) - 1
        self.on_prefix = self.bias.new_zeros(rows, prefix.mask.shape[1])  # over layers and heads

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        (images, length), groups = self.prefix.mask.shape, query.shape[2]
        pairs = zip(self.past[self.layer], (key, value), strict=True)
        key, value = (torch.cat([old, new[:, :, None]], dim=2) for old, new in pairs)
        self.cache.append((key, value))

        def by_image(x: Tensor) -> Tensor:  # [R, K, G, x] to [B, K, W * G, x]
            return self.images.table(x, images).transpose(1, 2).flatten(2, 3)

        def by_row(x: Tensor) -> Tensor:
            return self.images.rows(x.unflatten(2, (-1, groups)).transpose(1, 2))

        # These products are small, and each step's have a new shape, for which bf16 would compile.
        with torch.autocast(query.device.type, enabled=False):
            query, key, value = query.float(), key.float(), value.float()
            shared_key, shared_value = (x.float() for x in self.prefix.cache[self.layer])
            scores = torch.cat([by_row(by_image(query) @ shared_key.mT), query @ key.mT], dim=3)
            shared, own = self.weights(scores).split([length, key.shape[2]], dim=3)
            self.on_prefix += shared.detach().sum((1, 2))
            return by_row(by_image(shared) @ shared_value) + own @ value


_layout: ContextVar[Layout] = ContextVar("layout")


@contextmanager
def laid_out(layout: Layout) -> Iterator[None]:
    token = _layout.set(layout)
    try:
        yield
    finally:
        _layout.reset(token)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    scaling: float | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Each [1, heads, n, d]. The result is [1, n, heads, d]."""
    layout, padded = _layout.get(), query.shape[2]
    require(others.get("s_aux") is None, "A language model with attention sinks is not supported.")
    require(
        layout.longest <= (sliding_window or layout.longest),
        f"The prompt and a caption are longer than this model's window of {sliding_window} tokens.",
    )
    query = query * (scaling or query.shape[3] ** -0.5)
    query, key, value = (
        x[0].transpose(0, 1)[: layout.tokens].to(value.dtype) for x in (query, key, value)
    )
    layout.softcap = softcap
    output = layout.attend(query.unflatten(1, (key.shape[1], -1)), key, value).flatten(1, 2)
    layout.layer += 1
    return F.pad(output.to(value.dtype), (0, 0, 0, 0, 0, padded - layout.tokens))[None], None


transformers.AttentionInterface.register(ATTENTION, _attend)
