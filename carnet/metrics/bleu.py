"""Corpus BLEU (Papineni et al., 2002), from counts that add up over images."""

from collections.abc import Sequence

import numpy as np

from carnet.metrics.ngrams import (
    MAX_ORDER,
    NgramCounts,
    Overlap,
    PackedCaptions,
    count_ngrams,
    starts,
)

# coco-caption's guards against dividing by zero. They show in the score of a tiny corpus.
_NUMERATOR_GUARD = 1e-15
_DENOMINATOR_GUARD = 1e-9


def bleu_counts(overlaps: Sequence[Overlap]) -> np.ndarray:
    """[images, 2 * MAX_ORDER + 1] Matched n-grams, all n-grams, and the reference length."""
    candidates, references = overlaps[0].candidates.captions, overlaps[0].references.captions
    matched = [_clipped_matches(overlap) for overlap in overlaps]
    return _counts(matched, candidates, _closest_lengths(candidates, references))


def mutual_bleu_counts(captions: PackedCaptions) -> np.ndarray:
    """[captions, counts] As `bleu_counts`, with an image's other captions as each one's references.

    Each image has two or more.
    """
    matched = list(map(_shared_with_others, count_ngrams(captions)))
    return _counts(matched, captions, _closest_other_lengths(captions))


def _counts(
    matched: list[np.ndarray], candidates: PackedCaptions, closest: np.ndarray
) -> np.ndarray:
    proposed = [np.maximum(candidates.lengths - last, 0) for last in range(MAX_ORDER)]
    return np.column_stack([*matched, *proposed, closest])


def bleu(totals: np.ndarray) -> np.ndarray:
    """[MAX_ORDER] BLEU-1 and up, from `bleu_counts` summed over images."""
    matched, proposed, reference_length = totals[:MAX_ORDER], totals[MAX_ORDER:-1], totals[-1]
    precisions = (matched + _NUMERATOR_GUARD) / (proposed + _DENOMINATOR_GUARD)
    shortfall = (reference_length + _DENOMINATOR_GUARD) / (proposed[0] + _NUMERATOR_GUARD)
    brevity_penalty = np.exp(min(1 - shortfall, 0))
    return brevity_penalty * np.cumprod(precisions) ** (1 / np.arange(1, MAX_ORDER + 1))


def _clipped_matches(overlap: Overlap) -> np.ndarray:
    """[images] An n-gram matches at most as often as some one reference has it."""
    candidates = overlap.candidates
    allowed = np.zeros_like(candidates.count)
    np.maximum.at(allowed, overlap.candidate_row, overlap.references.count[overlap.reference_row])
    return candidates.sum_by_caption(np.minimum(candidates.count, allowed))


def _closest_lengths(candidates: PackedCaptions, references: PackedCaptions) -> np.ndarray:
    """[images] The reference length nearest to the candidate's; of two, the shorter."""
    distance = np.abs(references.lengths - candidates.lengths[references.image])
    nearest_first = np.lexsort((references.lengths, distance, references.image))
    return references.lengths[nearest_first[starts(references.per_image)]]


def _shared_with_others(table: NgramCounts) -> np.ndarray:
    """[captions] Clipping by the others is clipping by the image's second highest count."""
    _, slot, sizes = np.unique(table.slots(table.ngram), return_inverse=True, return_counts=True)
    ascending = table.count[np.lexsort((table.count, slot))]
    second = np.where(sizes > 1, ascending[np.maximum(sizes.cumsum() - 2, 0)], 0)
    return table.sum_by_caption(np.minimum(table.count, second[slot]))


def _closest_other_lengths(captions: PackedCaptions) -> np.ndarray:
    """[captions] In order of length, it is one of a caption's two neighbours'."""
    order = np.lexsort((captions.lengths, captions.image))
    gaps = np.where(np.diff(captions.image), np.inf, np.diff(captions.lengths[order]))
    below, above = np.append(np.inf, gaps), np.append(gaps, np.inf)
    return captions.lengths + np.where(below <= above, -below, above)[order.argsort()]
