"""A frozen linear layer in 8-bit integers, which x86 multiplies twice as fast as bf16."""

import platform
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from carnet.models.kernels.onednn import works
from carnet.models.kernels.switch import is_accelerated

ZERO = 128  # inputs are unsigned, as oneDNN has no fast kernel for signed ones
DEVIATIONS = 5.0  # the range that a standardised input is clipped to


class Int8Linear:
    """Each output has its own scale for its weights."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.scale = weight.abs().amax(1).clamp(min=1e-12) / 127
        integers = (weight / self.scale[:, None]).round_().to(torch.int8)
        self.weight = torch.ops.onednn.qlinear_prepack(integers, [256, weight.shape[1]])
        self.zeros, self.bias = torch.zeros(len(weight), dtype=torch.long), bias
        self.sums = integers.sum(1) * self.scale

    def after_norm(self, x: Tensor, eps: float, dtype: torch.dtype, gelu: bool = False) -> Tensor:
        """The layer on LayerNorm(x) [R, D], whose rows all have one scale."""
        step, ones = DEVIATIONS / 127, x.new_ones(x.shape[1])
        levels = F.layer_norm(x, ones.shape, ones / step, ones * (ZERO + 0.5), eps)
        return self._product(levels.clamp_(0, 255).byte(), step, ZERO, self.bias, dtype, gelu)

    def add_to(self, total: Tensor, x: Tensor) -> None:
        """total += the layer on x [R, D], which is used up. Each row has its own scale."""
        least = x.amin(1, keepdim=True)
        step = (x.amax(1, keepdim=True) - least).clamp_(min=1e-6) / 254
        least = (least / step).floor_().mul_(step)  # most of GELU's outputs are zero: keep it exact
        levels = x.sub_(least - step / 2).mul_(1 / step).byte()
        total.addcmul_(self._product(levels, 1.0, 0, None, total.dtype), step)
        total.addcmul_(least, self.sums).add_(self.bias)

    def _product(
        self,
        levels: Tensor,
        step: float,
        zero: int,
        bias: Tensor | None,
        dtype: torch.dtype,
        gelu: bool = False,
    ) -> Tensor:
        then: tuple[object, ...] = ("gelu", [], "tanh") if gelu else ("none", [], "")
        return torch.ops.onednn.qlinear_pointwise(
            levels, step, zero, self.weight, self.scale, self.zeros, bias, 1.0, 0, dtype, *then
        )


def has_fast_int8(device: torch.device) -> bool:
    return device.type == "cpu" and is_accelerated() and _multiplies()


@cache
def _multiplies() -> bool:
    def trial() -> bool:  # without the VNNI instructions, these sums would overflow
        total, layer = torch.zeros(64, 64), Int8Linear(torch.ones(64, 64), torch.zeros(64))
        layer.add_to(total, 1 - torch.eye(64))
        return torch.allclose(total, torch.tensor(63.0), rtol=1e-3)

    return platform.machine() in ("x86_64", "AMD64") and works(trial)
