"""Layers of a pretrained network that never learn, and so can be prepared once for all."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carnet.models.kernels.linear import Linear
from carnet.models.kernels.onednn import onednn_dtype, product, reordered


class FrozenLinear(nn.Linear):
    """Its weights stay in their published precision, and gradients pass through it."""

    prepared: dict[tuple[Any, ...], Tensor]

    def forward(self, input: Tensor) -> Tensor:
        if (dtype := onednn_dtype(input)) is None:
            bias = None if self.bias is None else self.bias.to(input.dtype)
            is_cast = torch.is_autocast_enabled(input.device.type)
            return F.linear(input, self.weight if is_cast else self.weight.to(input.dtype), bias)
        return _FrozenProduct.apply(input.to(dtype), self, False)

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        self.prepared = {}  # any move, such as Lightning's after a fit, frees these
        return super()._apply(*arguments, **options)

    def multiply(self, rows: Tensor, transposed: bool) -> Tensor:
        key = (rows.dtype, transposed)
        if key not in self.prepared:
            weight = self.weight.detach().to(rows.dtype)
            weight = weight.T.contiguous() if transposed else weight
            self.prepared[key] = reordered(weight)
        bias = None if transposed or self.bias is None else self.bias.to(rows.dtype)
        return product(rows, self.prepared[key], bias)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, layer: FrozenLinear, transposed: bool) -> Tensor:
        ctx.layer, ctx.transposed = layer, transposed
        return layer.multiply(rows.contiguous(), transposed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _FrozenProduct.apply(grad, ctx.layer, not ctx.transposed), None, None


def freeze_linear_layers(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.Linear and not module.weight.requires_grad:
            module.__class__ = FrozenLinear
            module.prepared = {}  # type: ignore[assignment]


class LinearGelu(Linear):
    """A layer and GELU's tanh form as one call: alone, GELU takes almost as long as the product."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or (dtype := onednn_dtype(input)) is None:
            return F.gelu(super().forward(input), approximate="tanh")
        return product(input.to(dtype), self.weight.to(dtype), self.bias.to(dtype), gelu=True)
