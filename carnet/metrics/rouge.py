"""ROUGE-L (Lin, 2004) as coco-caption computes it."""

from collections.abc import Sequence

BETA = 1.2
_EMPTY = [""]  # coco-caption reads an empty caption as one empty word, so two of them match


def rouge_l(candidate: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """The F-measure of the best precision and the best recall, perhaps of different references."""
    candidate = candidate or _EMPTY
    places: dict[str, int] = {}
    for place, token in enumerate(candidate):
        places[token] = places.get(token, 0) | 1 << place

    longest, recall = 0, 0.0
    for reference in references:
        reference = reference or _EMPTY
        common = _longest_common_subsequence(places, len(candidate), reference)
        if common > longest:
            longest = common
        if common / len(reference) > recall:
            recall = common / len(reference)
    if not longest:
        return 0.0
    precision = longest / len(candidate)
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _longest_common_subsequence(places: dict[str, int], length: int, other: Sequence[str]) -> int:
    """Its length. `places` has a bit for each place where the first sequence has a token.

    One integer holds a whole row of the usual table, with a 0 bit where the row steps up, so a
    row costs a few operations whatever its length.
    """
    row = every_place = (1 << length) - 1
    for matches in filter(None, map(places.get, other)):
        new = row & matches
        row = (row + new) | (row - new)
    return length - (row & every_place).bit_count()
