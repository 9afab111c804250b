"""A frozen backbone's features, computed once and memory-mapped from then on.

An entry is a folder for one backbone and preprocessing. Each shard in it is a half-precision
`.npy` table and a `.keys` file, written after it, that names its rows by image content.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from tqdm import tqdm

from carnet.errors import require
from carnet.files import atomic_write, feature_cache_root, write_json, write_text
from carnet.types import Features

LAYOUT_VERSION = 1
SHARD_IMAGES = 256  # the most work that an interruption loses
BATCH_IMAGES = 32

Extract = Callable[[Sequence[Path]], Features]


class FeatureCache:
    def __init__(self, about: Mapping[str, Any]) -> None:
        """`about` holds everything but the image that the features depend on."""
        self.about = {"layout": LAYOUT_VERSION, **about}
        self.folder = feature_cache_root() / _hash(json.dumps(self.about, sort_keys=True))
        self.places: dict[str, tuple[Path, int]] = {}  # image digest to shard and row
        self._known_shards: set[Path] = set()
        self._has_space = False

    def fill(self, images: Mapping[str, Path], extract: Extract, quiet: bool = False) -> None:
        """Add the images, by digest, that are missing. Processes that do so share the work."""
        if not (missing := self._missing(images)):
            return
        self._has_space = False
        write_json(self.folder / "about.json", self.about)
        digests = list(images)
        chunks = [digests[i : i + SHARD_IMAGES] for i in range(0, len(digests), SHARD_IMAGES)]
        with tqdm(total=len(missing), desc="Features", unit="image", disable=quiet) as bar:
            # The first pass leaves out the chunks that another process holds; the second waits.
            for timeout in (0, -1):
                for chunk in filter(self._missing, chunks):
                    lock = FileLock(self.folder / f"{_hash(''.join(chunk))}.lock", timeout)
                    with suppress(Timeout), lock:
                        if todo := self._missing(chunk):
                            self._write_shard({key: images[key] for key in todo}, extract, bar)

    def read(self, digest: str) -> np.void:
        shard, row = self.places[digest]
        return _table(shard)[row]

    def _missing(self, digests: Mapping[str, Path] | Sequence[str]) -> list[str]:
        if any(digest not in self.places for digest in digests):
            for keys in sorted(set(self.folder.glob("*.keys")) - self._known_shards):
                with suppress(OSError, ValueError, EOFError):  # a damaged shard is made again
                    shard, names = keys.with_suffix(".npy"), keys.read_text().split()
                    rows = range(len(np.load(shard, mmap_mode="r")))
                    self.places |= {n: (shard, row) for n, row in zip(names, rows, strict=True)}
                    self._known_shards.add(keys)
        return [digest for digest in digests if digest not in self.places]

    def _write_shard(self, images: Mapping[str, Path], extract: Extract, bar: Any) -> None:
        paths, tables = list(images.values()), []
        for start in range(0, len(paths), BATCH_IMAGES):
            tables.append(_as_table(extract(paths[start : start + BATCH_IMAGES])))
            if not self._has_space:
                self._require_space(tables[0].itemsize * bar.total, bar)
            bar.update(len(tables[-1]))
        shard = self.folder / _hash("".join(images))
        with atomic_write(shard.with_suffix(".npy")) as file:
            np.save(file, np.concatenate(tables))
        _table.cache_clear()  # it may have replaced a damaged shard
        write_text(shard.with_suffix(".keys"), "\n".join(images))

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


def as_features(rows: Sequence[np.void], with_regions: bool) -> Features:
    names = rows[0].dtype.names or () if with_regions else ("pooled",)
    return Features(**{name: torch.from_numpy(np.stack([r[name] for r in rows])) for name in names})


def _as_table(features: Features) -> np.ndarray:
    parts = {name: x.cpu().numpy() for name, x in features._asdict().items() if x is not None}
    table = np.empty(len(features.pooled), [(n, x.dtype, x.shape[1:]) for n, x in parts.items()])
    for name, part in parts.items():
        table[name] = part
    return table


@lru_cache(maxsize=128)  # each map holds a file descriptor
def _table(shard: Path) -> np.ndarray:
    return np.asarray(np.load(shard, mmap_mode="r"))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
