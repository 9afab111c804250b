"""Additive attention's scores, without keeping the [B, S, N, A] activations for backward."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from carnet.models.kernels.switch import is_accelerated

CACHED_VALUES = 2**19  # for each thread


def additive_scores(keys: Tensor, queries: Tensor, weight: Tensor) -> Tensor:
    """weight . ReLU(key + query), for keys [B, N, A] and queries [B, S, A], as [B, S, N]."""
    if not (is_accelerated() and keys.is_cpu):
        return (keys[:, None] + queries[:, :, None]).relu_() @ weight
    with torch.autocast("cpu", enabled=False):
        dtype = weight.dtype
        return _AdditiveScores.apply(keys.to(dtype), queries.to(dtype), weight)


class _AdditiveScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keys: Tensor, queries: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(keys, queries, weight)
        # ReLU(k + q) = max(k, -q) + q, which saves a pass over the large tensor.
        floored = [k[:, None].clamp(min=-q[:, :, None]) @ weight for k, q in _parts(keys, queries)]
        return torch.cat(floored) + (queries @ weight)[..., None]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keys, queries, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # `create_graph=True`: this pass will be differentiated too
            weighted = grad[..., None] * (keys[:, None] > -queries[:, :, None])
            per_query, per_key = weighted.sum(2), weighted.sum(1)
        else:
            sums = zip(*(_active_sums(*part) for part in _parts(keys, queries, grad)), strict=True)
            per_query, per_key = map(torch.cat, sums)
        # Where it is active, ReLU(k + q) = k + q: the weight's gradient needs no further pass.
        weight_grad = (per_key * keys).sum((0, 1)) + (per_query * queries).sum((0, 1))
        return per_key * weight, per_query * weight, weight_grad


def _parts(keys: Tensor, queries: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """So few images at a time that their activations stay in the processor's cache."""
    images = CACHED_VALUES * torch.get_num_threads() // (keys[0].numel() * queries.shape[1])
    return zip(*(each.split(max(images, 1)) for each in (keys, queries, *others)), strict=True)


def _active_sums(keys: Tensor, queries: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient where ReLU is active, summed over keys [B, S, A] and over queries [B, N, A]."""
    active = keys.new_empty(*grad.shape, keys.shape[2])
    torch.gt(keys[:, None], -queries[:, :, None], out=active)
    places = torch.arange(grad.numel()).view(grad.shape)
    return _weighted_sums(active, places, grad), _weighted_sums(active, places.mT, grad.mT)


def _weighted_sums(table: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """The sums, over the last axis of `places`, of the weighted vectors at those places."""
    sums = F.embedding_bag(
        places.flatten(0, 1),
        table.flatten(0, -2),
        per_sample_weights=weights.flatten(0, 1).contiguous(),
        mode="sum",
    )
    return sums.unflatten(0, places.shape[:2])
