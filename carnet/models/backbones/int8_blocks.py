"""The blocks of a frozen SigLIP tower, SmolVLM's among them, with 8-bit linear layers.

A few channels of such a tower are far larger than the rest, and would leave them no levels. So the
blocks run in a rotated basis, which spreads each channel over many (QuaRot; Ashkboos et al. 2024).
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from carnet.models.kernels.attention import attention
from carnet.models.kernels.int8 import Int8Linear
from carnet.models.kernels.onednn import product

_swapping = threading.Lock()  # or a second thread would take the stand-in for the real blocks


def rotated(x: Tensor) -> Tensor:
    """Mixes the last axis in groups. It is its own inverse, and commutes with LayerNorm."""
    group = 256
    while x.shape[-1] % group:
        group //= 4
    return product(x.reshape(-1, group), _hadamard(group)).view(x.shape)


@cache
def _hadamard(size: int) -> Tensor:
    """Orthogonal, symmetric, and with rows that sum to one. The size is a power of four."""
    return torch.ones(1, 1) if size == 1 else torch.kron(0.5 - torch.eye(4), _hadamard(size // 4))


def _after_norm(norm: nn.LayerNorm, *layers: nn.Linear) -> Int8Linear:
    """The layers side by side, with the norm's gain and bias folded in."""
    weight, bias = (torch.cat([getattr(x, part) for x in layers]) for part in ("weight", "bias"))
    return Int8Linear(rotated(weight * norm.weight), bias + weight @ norm.bias)


def _into_residual(layer: nn.Linear) -> Int8Linear:
    weight = rotated(layer.weight.T.contiguous()).T.contiguous()
    return Int8Linear(weight, rotated(layer.bias))


class _Block:
    def __init__(self, layer: Any) -> None:
        own, self.eps = layer.self_attn, layer.layer_norm1.eps
        self.qkv = _after_norm(layer.layer_norm1, own.q_proj, own.k_proj, own.v_proj)
        self.out, self.heads = _into_residual(own.out_proj), own.num_heads
        self.up = _after_norm(layer.layer_norm2, layer.mlp.fc1)
        self.down = _into_residual(layer.mlp.fc2)

    def add_to(self, tokens: Tensor, dtype: torch.dtype) -> None:
        x = tokens.flatten(0, 1)  # [B * N, D]
        qkv = self.qkv.after_norm(x, self.eps, dtype).view(*tokens.shape[:2], 3, self.heads, -1)
        attended = attention(*qkv.permute(2, 0, 3, 1, 4)).reshape(x.shape)
        self.out.add_to(x, attended.float())
        self.down.add_to(x, self.up.after_norm(x, self.eps, x.dtype, gelu=True))


class Int8Blocks(nn.Module):
    def __init__(self, layers: nn.ModuleList) -> None:
        super().__init__()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            self.blocks = [_Block(layer) for layer in layers]

    def forward(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        with torch.autocast("cpu", enabled=False):
            tokens = rotated(tokens.float())
            for block in self.blocks:
                block.add_to(tokens, dtype)
            return rotated(tokens)

    @contextmanager
    def standing_in(self, encoder: Any) -> Iterator[None]:
        with _swapping:
            own, encoder.layers = encoder.layers, nn.ModuleList([self])
            try:
                yield
            finally:
                encoder.layers = own
