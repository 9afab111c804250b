"""Where a batch's images come from: their files, the feature cache, or an outside detector."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from carnet.data.features.cache import FeatureCache
from carnet.data.features.provenance import Provenance
from carnet.data.features.region_files import RegionFiles
from carnet.data.features.shards import Shard, read_rows
from carnet.data.images import open_image
from carnet.data.listing import region_key
from carnet.data.packed import digests_of
from carnet.data.pixels import CENTRE, View, in_threads, pixels_with_digest
from carnet.data.records import Record
from carnet.errors import CarnetError
from carnet.models.backbones.base import Backbone
from carnet.models.heads import masked_mean
from carnet.types import Features, Preprocessing, map_tensors


class LostImage(CarnetError):
    """A picture was deleted, damaged or replaced after the data was checked."""


class Source(Protocol):
    def has(self, record: Record) -> bool:
        """False for a lost picture. The first time that one is missed, a line says so."""

    def read(self, records: Sequence[Record], views: Sequence[View]) -> Tensor | Features:
        """Raises `LostImage`, after which `has` tells which records remain."""


@dataclass
class PixelSource:
    preprocessing: Preprocessing
    digests: Mapping[int | str, str] = field(default_factory=dict)  # as the data was checked
    lost: dict[int | str, str] = field(default_factory=dict)  # image id to the reason

    def has(self, record: Record) -> bool:
        self.load(record, CENTRE)
        return record.image_id not in self.lost

    def read(self, records: Sequence[Record], views: Sequence[View]) -> Tensor:
        loaded = in_threads(self.load, records, views)
        self.require_not_lost(records)
        return torch.stack([each[0] for each in loaded if each])

    def load(self, record: Record, view: View) -> tuple[Tensor, str] | None:
        """What the file holds now, and its digest. Notes a picture that is not what it was."""
        if record.image_id in self.lost:
            return None
        try:
            pixels, digest = pixels_with_digest(record.path, self.preprocessing, view)
        except CarnetError as error:
            self._lose(record, str(error))
            return None
        if digest != self.digests.get(record.image_id, digest):
            self._lose(record, f"{record.path}: replaced since the data was checked.")
        return pixels, digest

    def require_not_lost(self, records: Sequence[Record]) -> None:
        for record in records:
            if record.image_id in self.lost:
                raise LostImage(self.lost[record.image_id])

    def _lose(self, record: Record, reason: str) -> None:
        self.lost[record.image_id] = reason
        tqdm.write(f"Warning: {reason} Going on without this image.", sys.stderr)


@dataclass
class CachedSource:
    """Serves centred views, plain or mirrored."""

    caches: Mapping[bool, FeatureCache]  # by whether the view is mirrored
    pixels: PixelSource
    with_regions: bool
    is_damaged: bool = False

    def has(self, record: Record) -> bool:
        """Features that were cached in time outlive their picture."""
        if self._is_cached(record) and record.image_id not in self.pixels.lost:
            return True
        return self.pixels.has(record)

    def read(self, records: Sequence[Record], views: Sequence[View]) -> Tensor | Features:
        self.pixels.require_not_lost(records)
        try:
            digests = [self.pixels.digests[record.image_id] for record in records]
            found = {
                flip: iter(self._places(digests, views, flip)) for flip in {v.flip for v in views}
            }
            places = [next(found[view.flip]) for view in views]
            return read_rows(places, self.with_regions)
        except (
            KeyError,
            OSError,
        ) as error:  # the model takes pixels too, and the next run mends it
            if isinstance(error, OSError) and not self.is_damaged:
                self.is_damaged = True
                tqdm.write(f"Warning: computing cached features again: {error}.", sys.stderr)
            return self.pixels.read(records, views)

    def _is_cached(self, record: Record) -> bool:
        digest = self.pixels.digests[record.image_id]
        return all(cache.index.holds([digest]).all() for cache in self.caches.values())

    def _places(
        self, digests: list[str], views: Sequence[View], flip: bool
    ) -> list[tuple[Shard, int]]:
        own = [digest for digest, view in zip(digests, views, strict=True) if view.flip == flip]
        return self.caches[flip].index.places(own)


@dataclass
class OutsideSource:
    files: RegionFiles

    def has(self, record: Record) -> bool:
        return region_key(record) in self.files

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
    lost: dict[int | str, str] = field(default_factory=dict)  # image id to the reason
    _caches: dict[bool, FeatureCache] = field(default_factory=dict, init=False)

    def direct(self) -> Source:
        """Pixels, for a backbone that learns or a picture that is augmented."""
        if self.backbone is None:
            assert self.outside is not None
            return OutsideSource(self.outside)
        return PixelSource(self.backbone.preprocessing, self.digests, self.lost)

    def cached(self, records: Sequence[Record], flips: bool = False, quiet: bool = False) -> Source:
        """A frozen backbone's features, of which the missing ones are computed now."""
        if self.backbone is None:
            return self.direct()
        pixels = PixelSource(self.backbone.preprocessing, self.digests, self.lost)
        caches = {flip: self._cache(flip) for flip in sorted({False, flips})}
        digests = digests_of(records, self.digests)
        if lacking := [flip for flip in caches if not caches[flip].index.holds(digests).all()]:
            paths = [str(record.path) for record in records]
            copies = defaultdict(list)  # identical files share their features
            for place in sorted(range(len(paths)), key=paths.__getitem__):  # as archives store them
                copies[digests[place].decode()].append(place)
            for flip in lacking:
                extract = _Extraction(self.backbone, pixels, records, copies, View(flip=flip))
                caches[flip].fill(list(copies), extract, quiet)
        return CachedSource(caches, pixels, self.with_regions)

    def _cache(self, flip: bool) -> FeatureCache:
        if flip not in self._caches:
            self._caches[flip] = FeatureCache(self._provenance, flip)
        return self._caches[flip]

    @cached_property
    def _provenance(self) -> Provenance:
        assert self.backbone is not None
        return Provenance.of(self.backbone)


@dataclass
class _Extraction:
    backbone: Backbone
    pixels: PixelSource
    records: Sequence[Record]
    copies: Mapping[str, Sequence[int]]  # by digest, places in `records`
    view: View

    def __call__(self, wanted: Sequence[str]) -> tuple[list[str], Features | None]:
        if not (loaded := list(filter(None, in_threads(self._load, wanted)))):
            return [], None
        pixels, digests = zip(*loaded, strict=True)
        device = self.backbone.current_device()
        with torch.no_grad():
            features = self.backbone(torch.stack(pixels).to(device))
        return list(digests), map_tensors(Tensor.cpu, features)

    def _load(self, digest: str) -> tuple[Tensor, str] | None:
        for place in self.copies[digest]:
            loaded = self.pixels.load(self.records[place], self.view)
            if loaded and loaded[1] == digest:
                break
        return loaded
