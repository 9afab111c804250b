"""Unmasked self-attention over a picture's patches."""

import torch
import torch.nn.functional as F
from torch import Tensor

from carnet.models.kernels.switch import is_accelerated


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """From [B, heads, N, d] each, to [B, N, heads, d].

    On a CPU, plain products that fit its cache beat the fused kernel.
    """
    if not (query.is_cpu and is_accelerated()):
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2)
    heads = max(1, 2**19 // query.shape[2] ** 2)  # at a time
    scaled, images = query * query.shape[3] ** -0.5, []
    for own in zip(scaled, key, value, strict=True):
        parts = zip(*(x.split(heads) for x in own), strict=True)
        attended = [((q @ k.mT).softmax(2) @ v).transpose(0, 1) for q, k, v in parts]
        images.append(torch.cat(attended, dim=1))
    return torch.stack(images)
