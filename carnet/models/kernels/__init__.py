"""Faster equivalents of plain PyTorch operations. Each is tested against the plain one."""

from carnet.models.kernels.activations import tanh
from carnet.models.kernels.additive import additive_scores
from carnet.models.kernels.causal import causal_attention
from carnet.models.kernels.dropout import Dropout
from carnet.models.kernels.linear import Linear, fixed_weights, swap_linear_layers
from carnet.models.kernels.losses import token_cross_entropy
from carnet.models.kernels.onednn import has_fast_bfloat16, prefers_bfloat16
from carnet.models.kernels.switch import acceleration, is_accelerated

__all__ = [
    "Dropout",
    "Linear",
    "acceleration",
    "additive_scores",
    "causal_attention",
    "fixed_weights",
    "has_fast_bfloat16",
    "is_accelerated",
    "prefers_bfloat16",
    "swap_linear_layers",
    "tanh",
    "token_cross_entropy",
]
