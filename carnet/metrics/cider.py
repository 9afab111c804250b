"""CIDEr-D (Vedantam et al., 2015), for scoring, for rewards and for consensus."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

import numpy as np

from carnet.metrics.ngrams import (
    MAX_ORDER,
    NgramCounts,
    Overlap,
    PackedCaptions,
    count_ngrams,
    find,
    find_overlaps,
    owners,
    ratio,
    starts,
    sum_by,
)

LENGTH_SIGMA = 6.0
SCALE = 10.0
COUNTED_AT_ONCE = 5000  # images

TokenIds = Sequence[int]


@dataclass(frozen=True, eq=False)
class DocumentFrequencies:
    """In how many images' references each n-gram occurs.

    An n-gram of only one image is left out, as it weighs the same as one never seen.
    """

    keys: np.ndarray  # [n-grams] int64 hashes, ascending
    counts: np.ndarray  # [n-grams] int32
    images: int

    @classmethod
    def count(cls, references: Iterable[Sequence[Sequence[int]]]) -> Self:
        """In parts, of which only a hash is kept for each n-gram of each image."""
        orders: list[list[np.ndarray]] = [[np.empty(0, np.int64)] for _ in range(MAX_ORDER)]
        remaining, images = iter(references), 0
        while part := list(islice(remaining, COUNTED_AT_ONCE)):
            images += len(part)
            for hashes, table in zip(orders, count_ngrams(PackedCaptions.pack(part)), strict=True):
                hashes.append(table.hashes.repeat(_images_per_ngram(table)))
        keys, counts = zip(*map(_repeated, orders), strict=True)
        return cls._ascending(np.concatenate(keys), np.concatenate(counts), images)

    @classmethod
    def from_tables(cls, tables: Sequence[NgramCounts]) -> Self:
        keys = np.concatenate([table.hashes for table in tables])
        counts = np.concatenate([_images_per_ngram(table) for table in tables])
        images = len(tables[0].captions.per_image)
        return cls._ascending(keys[counts > 1], counts[counts > 1], images)

    @classmethod
    def _ascending(cls, keys: np.ndarray, counts: np.ndarray, images: int) -> Self:
        order = np.argsort(keys)
        return cls(keys[order], counts[order].astype(np.int32), images)

    def rarity(self, hashes: np.ndarray) -> np.ndarray:
        """The inverse document frequency of each n-gram."""
        index = find(self.keys, hashes)
        counts = np.ones(len(hashes))
        counts[index >= 0] = self.counts[index[index >= 0]]
        return np.log(self.images / counts)


def mean_cider(
    candidates: Sequence[Sequence[TokenIds]],
    references: Sequence[Sequence[TokenIds]],
    frequencies: DocumentFrequencies,
    weights: Sequence[Sequence[float]] | None = None,
) -> list[np.ndarray]:
    """For each image, each candidate's mean CIDEr-D over that image's references.

    `weights` has a number for each reference, and need not sum to 1.
    """
    if len(candidates) != len(references):
        raise ValueError(
            f"Candidates for {len(candidates)} images, references for {len(references)}."
        )
    if weights is not None and list(map(len, weights)) != list(map(len, references)):
        raise ValueError("There must be one weight for each reference.")
    packed = PackedCaptions.pack(candidates)
    scores = cider(
        find_overlaps(packed, PackedCaptions.pack(references)),
        frequencies,
        None if weights is None else np.fromiter(chain.from_iterable(weights), float),
    )
    return np.split(scores, np.cumsum(packed.per_image))[:-1]


def cider(
    overlaps: Sequence[Overlap], frequencies: DocumentFrequencies, weights: np.ndarray | None = None
) -> np.ndarray:
    """[candidates] CIDEr-D, with `weights` [references] for the mean over references."""
    references = overlaps[0].references.captions
    if weights is None:
        weights = np.ones(len(references.lengths))
    shares = ratio(weights, references.sum_by_image(weights)[references.image])
    return SCALE * np.mean([_similarity(each, frequencies, shares) for each in overlaps], axis=0)


def _similarity(
    overlap: Overlap, frequencies: DocumentFrequencies, shares: np.ndarray
) -> np.ndarray:
    """[candidates] The clipped, length-penalised cosine of tf-idf vectors, for one order."""
    candidates, references = overlap.candidates, overlap.references
    rarity, candidate_norms = _rarity_and_norms(candidates, frequencies)
    _, reference_norms = _rarity_and_norms(references, frequencies)

    # References of one length, with one count of an n-gram, differ only by a factor. Pooling them
    # spares consensus decoding a term for every pair of captions that both say "a".
    reference = references.caption[overlap.reference_row]  # [shared]
    count = references.count[overlap.reference_row]
    length = references.captions.lengths[reference]
    pool, member = _group(overlap.candidate_row, count, length)  # [shared], [pools]
    factor = sum_by(pool, ratio(shares, reference_norms)[reference] * count, len(member))

    # A term for each pool and each candidate with its n-gram.
    sizes = overlap.candidate_rows[member]  # [pools]
    pool = owners(sizes)  # [terms]
    row = (overlap.candidate_row[member] - starts(sizes))[pool] + np.arange(len(pool))
    clipped = np.minimum(candidates.count[row], count[member][pool])
    gap = candidates.captions.lengths[candidates.caption[row]] - length[member][pool]
    terms = clipped * rarity[row] ** 2 * factor[pool] * np.exp(gap**2 / (-2 * LENGTH_SIGMA**2))
    return ratio(candidates.sum_by_caption(terms, row), candidate_norms)


def _rarity_and_norms(
    table: NgramCounts, frequencies: DocumentFrequencies
) -> tuple[np.ndarray, np.ndarray]:
    """The idf of each row, and the length of each caption's tf-idf vector."""
    rarity = frequencies.rarity(table.hashes)[table.ngram]
    return rarity, np.sqrt(table.sum_by_caption((table.count * rarity) ** 2))


def _group(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups the items that agree in every column: each item's group, and a member of each."""
    keys = np.ravel_multi_index(columns, [column.max(initial=0) + 1 for column in columns])
    distinct, group = np.unique(keys, return_inverse=True)
    member = np.empty_like(distinct)
    member[group] = np.arange(len(group))
    return group, member


def _repeated(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The hashes that occur more than once, and how often. It empties `parts`, to save memory."""
    hashes = np.concatenate(parts)
    parts.clear()
    hashes.sort()
    keys, repeats = np.unique(hashes[1:][hashes[1:] == hashes[:-1]], return_counts=True)
    return keys, repeats + 1


def _images_per_ngram(table: NgramCounts) -> np.ndarray:
    opens_slot = np.diff(table.slots(table.ngram), prepend=-1) > 0
    return np.bincount(table.ngram[opens_slot])
