"""The n-grams of many captions at once, as sparse tables, and what two tables share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

MAX_ORDER = 4


@dataclass(frozen=True, eq=False)
class PackedCaptions:
    """The captions of several images, end to end."""

    tokens: np.ndarray  # [tokens] ids
    lengths: np.ndarray  # [captions]
    image: np.ndarray  # [captions] ascending
    per_image: np.ndarray  # [images] how many captions each has

    @classmethod
    def pack(
        cls, images: Sequence[Sequence[Sequence[Any]]], token_id: Callable[[Any], int] = int
    ) -> Self:
        captions = list(chain.from_iterable(images))
        per_image = _integers(map(len, images))
        return cls(
            tokens=_integers(map(token_id, chain.from_iterable(captions))),
            lengths=_integers(map(len, captions)),
            image=owners(per_image),
            per_image=per_image,
        )

    def sum_by_image(self, values: np.ndarray) -> np.ndarray:
        return sum_by(self.image, values, len(self.per_image))


@dataclass(frozen=True, eq=False)
class NgramCounts:
    """How often each caption has each n-gram of one order.

    There is a row for each non-zero count. Rows are sorted by n-gram and then by caption.
    """

    captions: PackedCaptions
    hashes: np.ndarray  # [n-grams] distinct and ascending
    ngram: np.ndarray  # [rows] index into `hashes`
    caption: np.ndarray  # [rows]
    count: np.ndarray  # [rows]

    def slots(self, ngram: np.ndarray) -> np.ndarray:
        """[rows] One number for each pair of n-gram and image, given each row's n-gram."""
        return ngram * len(self.captions.per_image) + self.captions.image[self.caption]

    def sum_by_caption(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """[captions] Sums of `values`, which belong to `rows`, or else to every row."""
        caption = self.caption if rows is None else self.caption[rows]
        return sum_by(caption, values, len(self.captions.lengths))


@dataclass(frozen=True, eq=False)
class Overlap:
    """The n-grams of one order that a reference shares with candidates for the same image."""

    candidates: NgramCounts
    references: NgramCounts
    reference_row: np.ndarray  # [shared]
    candidate_row: np.ndarray  # [shared] the first with that n-gram and image
    candidate_rows: np.ndarray  # [shared] how many there are; they are consecutive

    @classmethod
    def between(cls, candidates: NgramCounts, references: NgramCounts) -> Self:
        slots, first, sizes = np.unique(
            candidates.slots(candidates.ngram), return_index=True, return_counts=True
        )
        # An n-gram that no candidate has gets -1, and so a slot that is not found either.
        as_candidate_ngram = find(candidates.hashes, references.hashes)[references.ngram]
        slot = find(slots, references.slots(as_candidate_ngram))
        shared = np.flatnonzero(slot >= 0)
        return cls(candidates, references, shared, first[slot[shared]], sizes[slot[shared]])


def count_ngrams(captions: PackedCaptions) -> list[NgramCounts]:
    """A table for each order from 1 to `MAX_ORDER`."""
    caption = owners(captions.lengths)  # [tokens]
    caption_count = len(captions.lengths)
    window_hashes = np.zeros_like(captions.tokens)
    tables = []
    for last in range(MAX_ORDER):  # the offset of a window's last token
        last_tokens = captions.tokens[last:]
        window_hashes = extend_hashes(window_hashes[: len(last_tokens)], last_tokens)
        within_caption = caption[: len(last_tokens)] == caption[last:]
        hashes, ngram = np.unique(window_hashes[within_caption], return_inverse=True)
        cells = ngram * caption_count + caption[last:][within_caption]
        cells, count = np.unique(cells, return_counts=True)
        ngram = cells // caption_count
        tables.append(NgramCounts(captions, hashes, ngram, cells - ngram * caption_count, count))
    return tables


def find_overlaps(candidates: PackedCaptions, references: PackedCaptions) -> list[Overlap]:
    """An overlap for each order from 1 to `MAX_ORDER`."""
    return list(
        map(Overlap.between, count_ngrams(candidates), count_ngrams(references), strict=True)
    )


def extend_hashes(hashes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """The int64 hashes of n-grams one token longer; the empty n-gram's is 0.

    This is SplitMix64's mixing function. Checkpoints hold its results, so it must never change.
    """
    mixed = hashes.view(np.uint64) + (tokens + 1).view(np.uint64) * 0x9E3779B97F4A7C15
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed ^= mixed >> shift
        mixed *= multiplier
    return (mixed ^ (mixed >> 31)).view(np.int64)


def find(ascending: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index of each wanted value, or -1."""
    if not len(ascending):
        return np.full(len(wanted), -1)
    index = np.searchsorted(ascending[:-1], wanted)
    return np.where(ascending[index] == wanted, index, -1)


def owners(sizes: np.ndarray) -> np.ndarray:
    """The group of each item, for consecutive groups of these sizes."""
    return np.repeat(np.arange(len(sizes)), sizes)


def starts(sizes: np.ndarray) -> np.ndarray:
    """The first item of each group, for consecutive groups of these sizes."""
    return np.cumsum(sizes) - sizes


def sum_by(group: np.ndarray, values: np.ndarray, groups: int) -> np.ndarray:
    return np.bincount(group, values, groups).astype(float, copy=False)  # integers when empty


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where the denominator is 0."""
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator != 0)


def _integers(values: Iterable[int]) -> np.ndarray:
    return np.fromiter(values, np.int64)
