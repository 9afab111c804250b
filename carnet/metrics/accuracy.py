"""Accuracy: the Jaccard overlap between a caption's set of words and a reference's."""

import numpy as np

from carnet.metrics.ngrams import NgramCounts, Overlap, extend_hashes, ratio


def accuracy(unigrams: Overlap, non_words: np.ndarray) -> np.ndarray:
    """[images] The mean over references, leaving out the token ids in `non_words`."""
    candidates, references = unigrams.candidates, unigrams.references
    left_out = extend_hashes(np.zeros_like(non_words), non_words)

    def count_words(table: NgramCounts, rows: np.ndarray | None = None) -> np.ndarray:
        ngram = table.ngram if rows is None else table.ngram[rows]
        return table.sum_by_caption(~np.isin(table.hashes, left_out)[ngram], rows)

    captions = references.captions
    in_both = count_words(references, unigrams.reference_row)  # [references]
    in_either = count_words(candidates)[captions.image] + count_words(references) - in_both
    return captions.sum_by_image(ratio(in_both, in_either)) / captions.per_image
