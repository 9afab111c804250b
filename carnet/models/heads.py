"""The trainable part of an encoder: raw regions to the decoder's memory."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carnet.errors import require
from carnet.models.kernels import Dropout, Linear
from carnet.settings.values import BelowOne, Few, Width
from carnet.types import Features, Memory


class Head(nn.Module, ABC):
    memory_dim: int
    reads_regions = True
    gives_regions = True  # each for its place in the picture

    @abstractmethod
    def forward(self, features: Features) -> Memory: ...


def masked_mean(regions: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return regions.mean(1)
    return (regions * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def _standardised(features: Tensor) -> Tensor:
    return F.layer_norm(features, features.shape[-1:])


class PooledHead(Head):
    """One vector for the picture: a linear map of the backbone's pooled output."""

    reads_regions = gives_regions = False

    def __init__(
        self,
        feature_dim: int,
        encoder_dim: Width,
        standardise: bool,
        dropout: BelowOne,
        batch_norm: bool,
    ) -> None:
        super().__init__()
        self.standardise = standardise
        self.dropout = Dropout(dropout)
        self.project = Linear(feature_dim, encoder_dim)
        self.norm = nn.BatchNorm1d(encoder_dim) if batch_norm else nn.Identity()
        self.memory_dim = encoder_dim

    def forward(self, features: Features) -> Memory:
        pooled = _standardised(features.pooled) if self.standardise else features.pooled
        return Memory(self.norm(self.project(self.dropout(pooled))))


class GridHead(Head):
    """Every region, projected once to `encoder_dim`, or left as it is when that is None.

    With `pooled_region`, the backbone's own pooled vector is the memory's, and one more region.
    """

    def __init__(
        self,
        feature_dim: int,
        pooled_dim: int,
        encoder_dim: Width | None,
        standardise: bool,
        dropout: BelowOne,
        pooled_region: bool,
        layer_norm: bool,
    ) -> None:
        super().__init__()

        def projection(width: int) -> nn.Module:
            if encoder_dim is None:
                return nn.Identity()
            last = nn.LayerNorm(encoder_dim) if layer_norm else nn.ReLU()
            return nn.Sequential(Linear(width, encoder_dim), last, Dropout(dropout))

        require(
            encoder_dim or not pooled_region or pooled_dim == feature_dim,
            "head.pooled_region=true with encoder_dim=null needs encoder.stages=1.",
        )
        self.standardise = standardise
        self.project = projection(feature_dim)
        self.project_pooled = projection(pooled_dim) if pooled_region else None
        self.memory_dim = encoder_dim or feature_dim

    def forward(self, features: Features) -> Memory:
        pooled, regions, mask, _ = features
        assert regions is not None
        if self.standardise:
            pooled, regions = _standardised(pooled), _standardised(regions)
        regions = self.project(regions)
        if self.project_pooled is None:
            return Memory(masked_mean(regions, mask), regions, mask)
        pooled = self.project_pooled(pooled)
        mask = None if mask is None else F.pad(mask, (0, 1), value=True)
        return Memory(pooled, torch.cat([regions, pooled[:, None]], dim=1), mask)


class MappingHead(Head):
    """ClipCap's MLP (Mokady et al. 2021): the pooled vector as a prefix for a language model."""

    reads_regions = gives_regions = False

    def __init__(
        self,
        feature_dim: int,
        encoder_dim: Width,
        prefix_length: Few,
        standardise: bool,
        dropout: BelowOne,
    ) -> None:
        super().__init__()
        width = prefix_length * encoder_dim
        self.standardise, self.memory_dim = standardise, encoder_dim
        self.project = nn.Sequential(
            Dropout(dropout), Linear(feature_dim, width // 2), nn.Tanh(), Linear(width // 2, width)
        )

    def forward(self, features: Features) -> Memory:
        pooled = _standardised(features.pooled) if self.standardise else features.pooled
        prefix = self.project(pooled).unflatten(1, (-1, self.memory_dim))
        return Memory(prefix.mean(1), prefix)


class Highway(nn.Module):
    """g * ReLU(Wx + b) + (1 - g) * Px, with g = sigmoid(Ux + c) (Srivastava et al. 2015)."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.transform = Linear(input_dim, output_dim)
        self.gate = Linear(input_dim, output_dim)
        nn.init.constant_(self.gate.bias, -1.0)
        same_width = input_dim == output_dim
        self.carry = nn.Identity() if same_width else Linear(input_dim, output_dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        g = self.gate(x).sigmoid()
        return g * self.transform(x).relu() + (1 - g) * self.carry(x)


class HighwayHead(Head):
    """A highway layer per region, pooled by the element-wise maximum (Krause et al. 2017)."""

    def __init__(
        self, feature_dim: int, encoder_dim: Width, standardise: bool, dropout: BelowOne
    ) -> None:
        super().__init__()
        self.standardise = standardise
        self.project = Highway(feature_dim, encoder_dim)
        self.dropout = Dropout(dropout)
        self.memory_dim = encoder_dim

    def forward(self, features: Features) -> Memory:
        _, regions, mask, _ = features
        assert regions is not None
        regions = self.project(_standardised(regions) if self.standardise else regions)
        real = regions if mask is None else regions.masked_fill(~mask[..., None], -torch.inf)
        return Memory(self.dropout(real.max(1).values), regions, mask)
