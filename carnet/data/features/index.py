"""Which shard and row hold each picture's features, in 24 bytes a picture."""

from collections.abc import Sequence

import numpy as np

from carnet.data.features.shards import Shard
from carnet.data.images import DIGEST_LENGTH


class ShardIndex:
    """Of two shards with one picture, the later one serves."""

    def __init__(self) -> None:
        self.shards: list[Shard] = []
        self._starts = np.empty(0, np.uint64)  # the first half of each digest, ascending
        self._rest = np.empty(0, [("end", np.uint64), ("shard", np.int32), ("row", np.int32)])
        self._unsorted: list[np.ndarray] = []  # the digests of the latest shards, in halves

    def add(self, shard: Shard) -> None:
        self._unsorted.append(_halves(shard.digests()))
        self.shards.append(shard)

    def holds(self, digests: Sequence[str] | np.ndarray) -> np.ndarray:
        return self._find(digests) >= 0

    def places(self, digests: Sequence[str]) -> list[tuple[Shard, int]]:
        """Raises KeyError if one is missing."""
        if (found := self._find(digests)).min() < 0:
            raise KeyError(digests[int(found.argmin())])
        return [(self.shards[shard], row) for _, shard, row in self._rest[found].tolist()]

    def _find(self, digests: Sequence[str] | np.ndarray) -> np.ndarray:
        if not self.shards:
            return np.full(len(digests), -1)
        if self._unsorted:
            self._sort()
        starts, ends = _halves(digests).T
        found = self._starts.searchsorted(starts, "right") - 1
        is_it = (self._starts[found] == starts) & (self._rest["end"][found] == ends)
        return np.where(is_it, found, -1)

    def _sort(self) -> None:
        """Done once after many shards are added, so that filling the cache takes linear time."""
        sizes, halves = list(map(len, self._unsorted)), np.concatenate(self._unsorted)
        rest = np.empty(len(halves), self._rest.dtype)
        rest["end"], rest["row"] = halves[:, 1], np.concatenate(list(map(np.arange, sizes)))
        rest["shard"] = np.repeat(np.arange(len(self.shards))[-len(sizes) :], sizes)
        starts = np.concatenate([self._starts, halves[:, 0]])
        order = starts.argsort(kind="stable")
        self._starts, self._rest = starts[order], np.concatenate([self._rest, rest])[order]
        self._unsorted = []


def _halves(digests: Sequence[str] | np.ndarray) -> np.ndarray:
    """[digests, 2] numbers."""
    text = np.asarray(digests, f"S{DIGEST_LENGTH}").tobytes().decode()
    return np.frombuffer(bytes.fromhex(text), np.uint64).reshape(-1, 2)
