"""Any timm model, by name or from a folder."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from timm.models import VGG, ResNet
from torch import Tensor, nn

from carnet.errors import CarnetError, require
from carnet.models.backbones.base import Backbone
from carnet.models.backbones.timm_loading import load_timm, rebuild_timm
from carnet.models.kernels.convolution import can_fuse_convolutions, fuse_convolutions
from carnet.settings.values import Few, Pixels
from carnet.types import Features, Preprocessing


class _FeatureMaps(nn.Module):
    """The outputs of a network's last stages."""

    def __init__(self, network: Any, stages: int) -> None:
        super().__init__()
        self.network, self.stages = network, stages

    def forward(self, x: Tensor) -> list[Tensor]:
        if self.stages == 1:
            return [self.network.forward_features(x)]
        return self.network.forward_intermediates(x, indices=self.stages, intermediates_only=True)


class TimmBackbone(Backbone):
    """With several `stages`, a region also has earlier layers' view of it, as a hypercolumn."""

    def __init__(
        self,
        weights: str,
        pretrained: bool = True,
        size: Pixels | None = None,
        resize: Pixels | None = None,
        grid: Few | None = None,
        stages: Few = 1,
        bfloat16: bool = False,
        settings: dict[str, Any] | None = None,
        revision: str | None = None,
    ) -> None:
        """`settings` describe the network, where a checkpoint has kept them with all weights."""
        require(not (settings and pretrained), "encoder.settings needs encoder.pretrained=false.")
        network, commit, settings = (
            rebuild_timm(settings, revision)
            if settings
            else load_timm(weights, pretrained, revision)
        )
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
        width = network.num_features
        if stages > 1:
            most = len(network.feature_info) if hasattr(network, "forward_intermediates") else 1
            require(stages <= most, f"{weights} has too few stages: set encoder.stages={most}.")
            width = sum(stage["num_chs"] for stage in network.feature_info[-stages:])
        super().__init__(weights, network, width, preprocessing, grid, bfloat16)
        self.stages, self.commit, self.settings = stages, commit, settings
        if stages > 1:
            self.pooled_dim = network.feature_info[-1]["num_chs"]

    def architecture(self) -> dict[str, Any]:
        return {"settings": self.settings} if self.settings else {}

    def check(self) -> None:
        """Some families give a class token alone or among the patches, or several branches."""
        if isinstance(self.network, ResNet | VGG):
            return
        size = self.preprocessing.size
        advice = "Try encoder.stages=2" if self.stages == 1 else "Try encoder.stages=1"
        refusal = f"{self.weights} gives no square grid of regions at {size} pixels"
        try:
            with torch.no_grad():
                maps = _FeatureMaps(self.network, self.stages)(torch.zeros(1, 3, size, size))
                pooled, regions, *_ = self._as_features(maps)
        except Exception as error:  # each family fails in its own way
            raise CarnetError(f"{refusal} ({error}). {advice}, or other weights.") from error
        assert regions is not None
        _, count, width = regions.shape
        is_grid = math.isqrt(count) ** 2 == count and (count > 1 or maps[-1].dim() == 4)
        fits = (pooled.shape[1], width) == (self.pooled_dim, self.feature_dim)
        require(is_grid and fits, f"{refusal}, but {count} x {width}. {advice}, or other weights.")

    def identity(self) -> dict[str, Any]:
        return super().identity() | ({"stages": self.stages} if self.stages > 1 else {})

    def block_ends(self) -> list[str]:
        stages = getattr(self.network, "feature_info", [])
        modules = dict(self.network.named_modules())
        return [stage["module"] for stage in stages if stage["module"] in modules]

    @cached_property
    def _fused(self) -> Callable[[Tensor], list[Tensor]]:
        return fuse_convolutions(_FeatureMaps(self.network, self.stages)).forward

    def extract(self, pixels: Tensor) -> Features:
        if isinstance(self.network, ResNet | VGG) and can_fuse_convolutions(pixels):
            return self._as_features(self._fused(pixels))
        return self._as_features(_FeatureMaps(self.network, self.stages)(pixels))

    def _as_features(self, maps: list[Tensor]) -> Features:
        maps = [each.float() for each in maps]
        if self.stages > 1:  # decoders that see one vector do better on the last stage alone
            return Features(maps[-1].flatten(2).mT.mean(1), _joined(maps))
        [output] = maps
        if output.dim() == 3:  # tokens, after the class and register tokens
            regions = output[:, getattr(self.network, "num_prefix_tokens", 0) :]
        elif output.shape[1] == self.feature_dim:  # NCHW
            regions = output.flatten(2).mT
        else:  # NHWC
            regions = output.flatten(1, 2)
        return Features(regions.mean(1), regions)


def _joined(maps: list[Tensor]) -> Tensor:
    """Regions on the last NCHW map's grid. Each part is standardised, as their scales differ."""
    side = maps[-1].shape[3]
    pooled = [F.adaptive_avg_pool2d(each, side).flatten(2).mT for each in maps]
    return torch.cat([F.layer_norm(each, each.shape[2:]) for each in pooled], 2)
