"""Additive attention's scores, without keeping the [B, S, N, A] activations for backward."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from carnet.models.kernels.switch import is_accelerated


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
        floored = keys[:, None].clamp(min=-queries[:, :, None])
        return floored @ weight + (queries @ weight)[..., None]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keys, queries, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # `create_graph=True`: this pass will be differentiated too
            weighted = grad[..., None] * (keys[:, None] > -queries[:, :, None])
            per_query, per_key = weighted.sum(2), weighted.sum(1)
        else:
            active = keys.new_empty(*grad.shape, len(weight))
            torch.gt(keys[:, None], -queries[:, :, None], out=active)
            places = torch.arange(grad.numel()).view(grad.shape)
            per_query = _weighted_sums(active, places, grad)  # [B, S, A]
            per_key = _weighted_sums(active, places.mT, grad.mT)  # [B, N, A]
        # Where it is active, ReLU(k + q) = k + q: the weight's gradient needs no further pass.
        weight_grad = (per_key * keys).sum((0, 1)) + (per_query * queries).sum((0, 1))
        return per_key * weight, per_query * weight, weight_grad


def _weighted_sums(table: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """The sums, over the last axis of `places`, of the weighted vectors at those places."""
    sums = F.embedding_bag(
        places.flatten(0, 1),
        table.flatten(0, -2),
        per_sample_weights=weights.flatten(0, 1).contiguous(),
        mode="sum",
    )
    return sums.unflatten(0, places.shape[:2])
