"""A frozen backbone's features, computed once and read from disk from then on.

An entry is a folder of shards that have one `Provenance`.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from tqdm import tqdm

from carnet.data.features.entries import claim, entries_locked
from carnet.data.features.index import ShardIndex
from carnet.data.features.provenance import Provenance
from carnet.data.features.shards import Shard
from carnet.errors import require
from carnet.files import atomic_write, feature_cache_root, write_json
from carnet.models.backbones.base import join_features
from carnet.types import Features

LAYOUT_VERSION = 2
SHARD_IMAGES = 256  # the most work that an interruption loses
BATCH_IMAGES = 32

# From the digests wanted to those of the pictures that were really decoded, and their features.
Extract = Callable[[Sequence[str]], tuple[list[str], Features | None]]


class _Chunk(NamedTuple):
    name: str  # the same in every process that wants these images
    missing: list[str]


class FeatureCache:
    def __init__(self, provenance: Provenance, flip: bool) -> None:
        with entries_locked():
            self.folder = _entry(provenance, flip)
            claim(self.folder, self)
        self.index = ShardIndex()
        self._known_shards: set[str] = set()
        self._has_space = False
        self._find_shards()

    def fill(self, digests: Sequence[str], extract: Extract, quiet: bool = False) -> None:
        """Add the images that are missing. Processes that do so at once share the work."""
        self._find_shards()
        is_missing = ~self.index.holds(digests)
        if not is_missing.any():
            return
        self._has_space = False
        parts = (slice(i, i + SHARD_IMAGES) for i in range(0, len(digests), SHARD_IMAGES))
        chunks = [
            _Chunk(_hash(digests[part]), missing)
            for part in parts
            if (missing := list(compress(digests[part], is_missing[part])))
        ]
        with tqdm(total=int(is_missing.sum()), desc="Features", unit="image", disable=quiet) as bar:
            # The first pass leaves out the chunks that another process holds; the second waits.
            held = [chunk for chunk in chunks if not self._fill_chunk(chunk, extract, bar, 0)]
            for chunk in held:
                self._fill_chunk(chunk, extract, bar, -1)

    def add(self, digests: Sequence[str], features: Features) -> None:
        if not self._adopt(name := _hash(digests)):
            Shard.write(self.folder / name, digests, features)
            self._adopt(name)

    def _fill_chunk(self, chunk: _Chunk, extract: Extract, bar: Any, timeout: int) -> bool:
        try:
            with FileLock(self.folder / f"{chunk.name}.lock", timeout):
                if self._adopt(_hash(chunk.missing)):  # another process has just made it
                    bar.update(len(chunk.missing))
                else:
                    self._compute(chunk.missing, extract, bar)
        except Timeout:
            return False
        return True

    def _compute(self, wanted: Sequence[str], extract: Extract, bar: Any) -> None:
        digests, parts = [], []
        for start in range(0, len(wanted), BATCH_IMAGES):
            decoded, features = extract(batch := wanted[start : start + BATCH_IMAGES])
            if features is not None:
                digests += decoded
                parts.append(features)
                if not self._has_space:
                    size = sum(x[0].nbytes for x in features if x is not None)
                    self._require_space(size * (bar.total - bar.n), bar)
            bar.update(len(batch))
        if parts:
            self.add(digests, join_features(parts))

    def _find_shards(self) -> None:
        for check in sorted(self.folder.glob("*.check")):
            self._adopt(check.stem)

    def _adopt(self, name: str) -> bool:
        """Whether the shard exists and is whole. A damaged one's images count as missing."""
        if name not in self._known_shards:
            with suppress(OSError, ValueError):
                self.index.add(Shard(self.folder / name))
                self._known_shards.add(name)
        return name in self._known_shards

    def _require_space(self, needed: int, bar: Any) -> None:
        free = shutil.disk_usage(self.folder).free
        require(
            needed < free,
            f"The feature cache needs {needed / 1e6:,.0f} MB in {self.folder}, but "
            f"{free / 1e6:,.0f} MB is free. Set CARNET_CACHE to a folder on a larger disk.",
        )
        self._has_space = True
        if not bar.disable:
            bar.write(f"Caching {needed / 1e6:,.0f} MB of features in {self.folder}", bar.fp)


def _entry(provenance: Provenance, flip: bool) -> Path:
    """The folder with this provenance, which is made if there is none."""
    about = {"layout": LAYOUT_VERSION, **provenance.about, "flip": flip}
    prefix = _hash([json.dumps(about, sort_keys=True)])[:10]
    for stored in sorted(feature_cache_root().glob(f"{prefix}*/probe.npz")):
        with suppress(Exception), stored.open("rb") as file:  # a damaged one fails in many ways
            if provenance.matches(dict(np.load(file))):
                return stored.parent
    suffix = _hash(x.tobytes().hex() for x in provenance.probe.values())[:8]
    folder = feature_cache_root() / f"{prefix}{suffix}"
    write_json(folder / "about.json", about)
    with atomic_write(folder / "probe.npz") as file:
        np.savez(file, **provenance.probe)  # type: ignore[arg-type]
    return folder


def _hash(parts: Iterable[str]) -> str:
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]
