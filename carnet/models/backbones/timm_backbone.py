"""Any timm model, by name."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import timm
import torch
from timm.models import VGG, ResNet
from torch import Tensor, nn

from carnet.errors import require
from carnet.models.backbones.base import Backbone
from carnet.models.kernels.convolution import fuse_convolutions
from carnet.models.kernels.linear import onednn_dtype
from carnet.types import Features, Preprocessing


class TimmBackbone(Backbone):
    def __init__(
        self,
        weights: str,
        pretrained: bool = True,
        size: int | None = None,
        resize: int | None = None,
        grid: int | None = None,
    ) -> None:
        require(
            ":" in weights or timm.is_model(weights),
            f"encoder.weights={weights} is not a timm model: see timm.list_pretrained().",
        )
        network: Any = timm.create_model(weights, pretrained=pretrained, num_classes=0)
        source = network.pretrained_cfg
        size = size or source["input_size"][-1]
        require(
            size == source["input_size"][-1] or not source.get("fixed_input_size"),
            f"encoder.size={size}: {weights} takes only {source['input_size'][-1]} pixels.",
        )
        # Even without classes, a head can be large: VGG16's is nine tenths of its weights.
        for name in ("pre_logits", "head"):
            if hasattr(network, name):
                setattr(network, name, nn.Identity())
        mean, std = tuple(source["mean"]), tuple(source["std"])
        preprocessing = Preprocessing(size, mean, std, source["interpolation"], resize)
        super().__init__(weights, network, network.num_features, preprocessing, grid)

    def block_ends(self) -> list[str]:
        stages = getattr(self.network, "feature_info", [])
        modules = dict(self.network.named_modules())
        return [stage["module"] for stage in stages if stage["module"] in modules]

    @cached_property
    def _fused(self) -> Callable[[Tensor], Tensor]:
        return fuse_convolutions(self.network).forward

    def extract(self, pixels: Tensor) -> Features:
        if onednn_dtype(pixels) is torch.float32 and isinstance(self.network, ResNet | VGG):
            output = self._fused(pixels)
        else:
            output = self.network.forward_features(pixels)

        if output.dim() == 3:  # tokens, after the class and register tokens
            regions = output[:, getattr(self.network, "num_prefix_tokens", 0) :]
        elif output.shape[1] == self.feature_dim:  # NCHW
            regions = output.flatten(2).mT
        else:  # NHWC
            regions = output.flatten(1, 2)
        return Features(regions.mean(1), regions)
