"""Where a batch's images come from: their files, the feature cache, or an outside detector."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from carnet.data.corpus import region_key
from carnet.data.features.cache import FeatureCache, as_features
from carnet.data.features.region_files import RegionFiles
from carnet.data.images import open_image
from carnet.data.pixels import View, load_pixels
from carnet.data.records import Record
from carnet.models.backbones.base import Backbone
from carnet.models.heads import masked_mean
from carnet.types import Features, Preprocessing


class Source(Protocol):
    def read(self, records: Sequence[Record], views: Sequence[View]) -> Tensor | Features: ...


@dataclass
class PixelSource:
    preprocessing: Preprocessing

    def read(self, records: Sequence[Record], views: Sequence[View]) -> Tensor:
        return load_pixels([record.path for record in records], self.preprocessing, views)


class CachedSource:
    """Serves centred views, plain or mirrored."""

    def __init__(
        self, backbone: Backbone, digests: Mapping[int | str, str], with_regions: bool
    ) -> None:
        about = {**backbone.identity(), **asdict(backbone.preprocessing)}
        self.caches = {flip: FeatureCache({**about, "flip": flip}) for flip in (False, True)}
        self.digests = digests
        self.with_regions = with_regions

    def fill(
        self, backbone: Backbone, records: Sequence[Record], flip: bool = False, quiet: bool = False
    ) -> None:
        device = next(backbone.parameters()).device

        def extract(paths: Sequence[Path]) -> Features:
            pixels = load_pixels(paths, backbone.preprocessing, [View(flip=flip)] * len(paths))
            return backbone(pixels.to(device))

        images = {self.digests[record.image_id]: record.path for record in records}
        with torch.no_grad():
            self.caches[flip].fill(images, extract, quiet)

    def read(self, records: Sequence[Record], views: Sequence[View]) -> Features:
        rows = [
            self.caches[view.flip].read(self.digests[record.image_id])
            for record, view in zip(records, views, strict=True)
        ]
        return as_features(rows, self.with_regions)


@dataclass
class OutsideSource:
    files: RegionFiles

    def read(self, records: Sequence[Record], views: Sequence[View]) -> Features:
        found = [self.files.read(region_key(record)) for record in records]
        regions = pad_sequence([torch.tensor(each.features) for each in found], batch_first=True)
        counts = torch.tensor([len(each.features) for each in found])
        mask = torch.arange(regions.shape[1]) < counts[:, None]
        return Features(masked_mean(regions, mask), regions, mask)

    def boxes(self, record: Record) -> np.ndarray | None:
        return self.files.read(region_key(record), open_image(record.path).size).boxes


@dataclass
class ImageSources:
    """The sources of one model's images."""

    backbone: Backbone | None
    outside: RegionFiles | None
    digests: Mapping[int | str, str]
    with_regions: bool

    def direct(self) -> Source:
        """Pixels, for a backbone that learns or a picture that is augmented."""
        if self.backbone is None:
            assert self.outside is not None
            return OutsideSource(self.outside)
        return PixelSource(self.backbone.preprocessing)

    def cached(self, records: Sequence[Record], flips: bool = False, quiet: bool = False) -> Source:
        """A frozen backbone's features, of which the missing ones are computed now."""
        if self.backbone is None:
            return self.direct()
        source = CachedSource(self.backbone, self.digests, self.with_regions)
        for flip in (False, True) if flips else (False,):
            source.fill(self.backbone, records, flip, quiet)
        return source
