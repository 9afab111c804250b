"""The best hypotheses that have ended so far."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

# What makes two captions the same, of which the better one stays. None refuses a caption.
Identify = Callable[[list[int]], Hashable | None]


class Ending(NamedTuple):
    """They sort whole captions first, then by score."""

    whole: bool
    score: float
    tokens: list[int]
    row: int  # at the step after its last token


class Pools:
    """An image has one pool, or in diverse search one for each group."""

    def __init__(self, images: int, count: int, size: int, identify: Identify | None) -> None:
        self.size, self.identify = size, identify
        self.pools: list[list[dict[Hashable, Ending]]]
        self.pools = [[{} for _ in range(count)] for _ in range(images)]
        self.bars = np.full((images, count), -np.inf)  # the worst score in a full pool
        self.any_is_full = False

    def add(self, image: int, number: int, ending: Ending) -> None:
        pool = self.pools[image][number]
        if (key := self.identify(ending.tokens) if self.identify else object()) is None:
            return
        pool[key] = max(ending, pool.get(key, ending))
        if len(pool) > self.size:
            del pool[min(pool, key=pool.__getitem__)]
        if len(pool) == self.size:
            worst, self.any_is_full = min(pool.values()), True
            self.bars[image, number] = worst.score if worst.whole else -np.inf

    def best(self, image: int, count: int | None) -> list[Ending]:
        """In order of score. Every pool's first is taken before any pool's second."""
        ranked = [
            (ending.whole, -rank, ending, key)
            for pool in self.pools[image]
            for rank, (key, ending) in enumerate(sorted(pool.items(), key=_ending, reverse=True))
        ]
        distinct: dict[Hashable, Ending] = {}
        for *_, ending, key in sorted(ranked, key=lambda each: each[:3], reverse=True):
            distinct.setdefault(key, ending)
        return sorted([*distinct.values()][:count], reverse=True)


def _ending(entry: tuple[Hashable, Ending]) -> Ending:
    return entry[1]
