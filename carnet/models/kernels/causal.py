"""Self-attention over short sequences."""

import torch
import torch.nn.functional as F
from torch import Tensor


def causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each [C, heads, T, d]. The CPU gets the plain formula, whatever `accelerate` says.

    Its fused kernel is the slower at a caption's length, and has no second derivative.
    """
    if not query.is_cpu:
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)
    length, width = query.shape[2:]
    future = query.new_full((length, length), -torch.inf).triu(1)
    return (query @ key.mT).mul_(width**-0.5).add_(future).softmax(3) @ value
