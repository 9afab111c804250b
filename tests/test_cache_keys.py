"""Cached features are used only where they are what the backbone would give."""

import os
import shutil

import pytest
import torch
from helpers import TINY, configured, train
from torch.testing import assert_close

from carnet.data.batches import plain_batch
from carnet.data.corpus import load_corpus
from carnet.data.features import cache
from carnet.data.features.sources import ImageSources
from carnet.models.backbones import base
from carnet.models.backbones.timm_backbone import TimmBackbone
from carnet.models.kernels import acceleration


class Scaled(TimmBackbone):
    def extract(self, pixels):
        features = super().extract(pixels)
        return features._replace(regions=features.regions * 1.01)


class Masked(TimmBackbone):
    """As a detector's, its batches are only as wide as their fullest image."""

    def extract(self, pixels):
        features = super().extract(pixels)
        counts = 1 + (pixels.sum((1, 2, 3)).abs().long() % 7) // 2
        mask = torch.arange(int(counts.max()), device=pixels.device) < counts[:, None]
        regions = features.regions[:, : mask.shape[1]] * mask[..., None]
        return features._replace(regions=regions, mask=mask)


def tiny(kind=TimmBackbone):
    torch.manual_seed(0)
    return kind("test_resnet", pretrained=False, size=64)


@pytest.fixture
def served(empty_cache):
    """Checks what the cache serves for a backbone, and returns its source."""
    corpus = load_corpus(configured(*TINY).data)
    records = corpus.splits["train"][:8]

    def check(backbone, source=None):
        sources = ImageSources(backbone, None, corpus.digests, True)
        source = source or sources.cached(records)
        stored, pixels = (
            plain_batch(records, [*range(8)], each).images for each in (source, sources.direct())
        )
        stored = backbone(stored) if isinstance(stored, torch.Tensor) else stored
        assert_close(stored, backbone(pixels), atol=1e-4, rtol=2e-3)
        return source

    return check


def entries(folder):
    return len(list(folder.glob("features/*/about.json")))


def test_a_subclass_and_an_edit_get_their_own_features(served, empty_cache, monkeypatch):
    served(tiny())
    served(tiny(Scaled))
    extract = TimmBackbone.extract
    monkeypatch.setattr(TimmBackbone, "extract", lambda self, x: extract(self, x.flip(3)))
    served(tiny())
    assert entries(empty_cache) == 3


def test_rounding_and_the_fast_paths_keep_the_entry(served, empty_cache, monkeypatch):
    served(tiny())
    with acceleration(False):
        served(tiny())
    extract = TimmBackbone.extract
    monkeypatch.setattr(TimmBackbone, "extract", lambda self, x: extract(self, x * (1 + 1e-5)))
    served(tiny())
    assert entries(empty_cache) == 1


def test_the_precision_in_use_is_in_the_key(served, empty_cache, monkeypatch):
    backbone = tiny()
    backbone.in_bfloat16 = True
    for has_it, precision in [(True, "bfloat16"), (False, "float32")]:
        monkeypatch.setattr(base, "prefers_bfloat16", lambda _, has_it=has_it: has_it)
        assert backbone.precision() == precision
        served(backbone)
    served(tiny())
    assert entries(empty_cache) == 2


@pytest.mark.parametrize("suffix", ["npy", "keys", "check"])
def test_zeroed_bytes_are_noticed_at_the_start_and_during_a_run(served, empty_cache, suffix):
    running = served(backbone := tiny())
    [path] = empty_cache.glob(f"features/*/*.{suffix}")
    before, content = path.stat(), bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 2000] = bytes(min(2000, len(content) - middle))
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    served(backbone, running)
    served(backbone)


def test_a_copied_cache_is_used(served, backbone_calls, empty_cache, tmp_path, monkeypatch):
    served(tiny())
    monkeypatch.setenv("CARNET_CACHE", str(shutil.copytree(empty_cache, tmp_path / "copy")))
    backbone_calls.clear()
    served(tiny())
    assert sum(backbone_calls) == 8  # the fresh features that it is compared with


def test_an_entry_in_use_is_not_cleared(carnet, served, empty_cache):
    source = served(tiny())
    assert "Kept" in carnet("cache", "clear=all").out
    refused = carnet("cache", f"clear={source.caches[False].folder.name}")
    assert refused.code == 1 and "in use" in refused.err and entries(empty_cache) == 1
    del source
    assert "Cleared" in carnet("cache", "clear=all").out and entries(empty_cache) == 0


def test_a_backbone_may_return_a_mask(served, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SHARD_IMAGES", 1)  # so that the shards differ in width
    source = served(tiny(Masked))
    assert len({shard.row_type for shard in source.caches[False].index.shards}) > 1
    run = train(tmp_path / "run", f"+encoder._target_={__name__}.Masked")
    assert (run / "predictions_test.json").exists()
