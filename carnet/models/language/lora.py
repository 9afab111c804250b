"""peft's LoRA layer, with fewer passes over its output."""

from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

from carnet.models.kernels.linear import prepared_once
from carnet.models.kernels.onednn import onednn_dtype, product, reordered


class MergingLora(LoraLinear):
    """Without gradients, the adapter is merged into a copy of the weights, for one product."""

    merged_from: tuple[Tensor, ...] = ()  # the adapter's values, as they were then
    matrix: Tensor | None = None

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        self.matrix = None  # any move frees it
        return super()._apply(*arguments, **options)

    def forward(self, x: Tensor) -> Tensor:
        if (dtype := onednn_dtype(x)) is None:
            return super().forward(x)
        if torch.is_grad_enabled():
            self.matrix = None
            down, up = self.lora_A["default"], self.lora_B["default"]
            return self.base_layer(x) + up(down(x) * self.scaling["default"])
        matrix, bias = prepared_once((self, dtype), lambda: self._merged(dtype))
        return product(x.to(dtype).contiguous(), matrix, bias)

    def _merged(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        base = self.base_layer
        down, up = adapter = self.lora_A["default"].weight, self.lora_B["default"].weight
        is_current = self.matrix is not None and self.matrix.dtype == dtype
        if not (is_current and all(map(torch.equal, adapter, self.merged_from, strict=True))):
            weight = up.new_empty(base.weight.shape).copy_(base.weight)
            weight.addmm_(up, down, alpha=self.scaling["default"])  # in place, so never autocast
            self.matrix = reordered(weight.to(dtype))
            self.merged_from = tuple(each.detach().clone() for each in adapter)
        assert self.matrix is not None
        return self.matrix, None if base.bias is None else base.bias.to(dtype)


def merge_when_searching(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is LoraLinear:
            module.__class__ = MergingLora
