"""A linear layer in 8-bit integers: on x86, twice bf16's rate, and two to four times float32's."""

import platform
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from carnet.models.kernels.onednn import works
from carnet.models.kernels.switch import is_accelerated

ZERO = 128  # inputs are unsigned, as oneDNN has no fast kernel for signed ones
DEVIATIONS = 5.0  # the range that a standardised input is clipped to


class Int8Linear:
    """Each output has its own scale for its weights."""

    def __init__(self, weight: Tensor, bias: Tensor | None, bits: int | None = None) -> None:
        largest = 2 ** ((bits or weight_bits()) - 1) - 1
        self.scale = weight.abs().amax(1).clamp(min=1e-12) / largest
        integers = (weight / self.scale[:, None]).round_()
        self.weight = torch.ops.onednn.qlinear_prepack(integers.char(), [256, weight.shape[1]])
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.bias = torch.zeros(len(weight)) if bias is None else bias
        self.sums = integers.sum(1) * self.scale

    def __call__(self, x: Tensor) -> Tensor:
        """The layer on x [R, D]. Each row has its own scale, so it does not depend on the rest."""
        step = x.abs().amax(1, keepdim=True).clamp_(min=1e-12).div_(127)
        output = self._product((x / step).add_(ZERO + 0.5), 1.0, ZERO, None, x.dtype)
        return torch.addcmul(self.bias, output, step, out=output)

    def after_norm(self, x: Tensor, eps: float, dtype: torch.dtype, gelu: bool = False) -> Tensor:
        """The layer on LayerNorm(x) [R, D], whose rows all have one scale."""
        step, ones = DEVIATIONS / 127, x.new_ones(x.shape[1])
        levels = F.layer_norm(x, ones.shape, ones / step, ones * (ZERO + 0.5), eps)
        return self._product(levels.clamp_(0, 255), step, ZERO, self.bias, dtype, gelu)

    def add_to(self, total: Tensor, x: Tensor) -> None:
        """total += the layer on x [R, D], which is used up. Each row has its own scale."""
        least = x.amin(1, keepdim=True)
        step = (x.amax(1, keepdim=True) - least).clamp_(min=1e-6) / 254
        least = (least / step).floor_().mul_(step)  # most of GELU's outputs are zero: keep it exact
        levels = x.sub_(least - step / 2).mul_(1 / step)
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
        """`levels` are from 0 to 255, and are rounded down."""
        then: tuple[object, ...] = ("gelu", [], "tanh") if gelu else ("none", [], "")
        levels = levels.short().byte()  # torch's direct conversion is not vectorised
        return torch.ops.onednn.qlinear_pointwise(
            levels, step, zero, self.weight, self.scale, self.zeros, bias, 1.0, 0, dtype, *then
        )


def has_fast_int8(device: torch.device) -> bool:
    return device.type == "cpu" and is_accelerated() and weight_bits() > 0


@cache
def weight_bits() -> int:
    """8 with the VNNI instructions; 7 without, where sums would overflow; 0 without oneDNN."""

    def trial(bits: int) -> bool:
        total, layer = torch.zeros(64, 64), Int8Linear(torch.ones(64, 64), None, bits)
        layer.add_to(total, 1 - torch.eye(64))
        return torch.allclose(total, torch.tensor(63.0), rtol=1e-3)

    is_x86 = platform.machine() in ("x86_64", "AMD64")
    return next((bits for bits in (8, 7) if is_x86 and works(partial(trial, bits))), 0)
