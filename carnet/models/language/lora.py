"""peft's LoRA layer, with fewer passes over its output."""

from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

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
        down, up, scale = self.lora_A["default"], self.lora_B["default"], self.scaling["default"]
        if torch.is_grad_enabled():
            self.matrix = None
            return self.base_layer(x) + up(down(x) * scale)
        base, adapter = self.base_layer, (down.weight, up.weight)
        is_current = self.matrix is not None and self.matrix.dtype == dtype
        if not (is_current and all(map(torch.equal, adapter, self.merged_from))):
            weight = up.weight.new_empty(base.weight.shape).copy_(base.weight)
            weight.addmm_(up.weight, down.weight, alpha=scale)  # in place, so never autocast
            self.matrix = reordered(weight.to(dtype))
            self.merged_from = tuple(each.detach().clone() for each in adapter)
        assert self.matrix is not None
        bias = None if base.bias is None else base.bias.to(dtype)
        return product(x.to(dtype).contiguous(), self.matrix, bias)


def merge_when_searching(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is LoraLinear:
            module.__class__ = MergingLora
