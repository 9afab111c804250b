"""What a set of captions is like, whatever the references say."""

from collections.abc import Sequence
from itertools import chain

from carnet.metrics.words import is_word

# Articles, conjunctions and prepositions. Those that often end a sound caption ("looks on",
# "jumps over", "with trees behind") are left out.
_DANGLING_WORDS = frozenset({
    "a", "an", "the",
    "and", "as", "because", "but", "nor", "or", "than", "while",
    "against", "among", "at", "atop", "beside", "between", "during", "for", "from", "in", "into",
    "near", "of", "onto", "to", "toward", "towards", "under", "upon", "with", "without",
})  # fmt: skip


def describe(candidates: Sequence[Sequence[str]], english: bool = True) -> dict[str, float]:
    """Length, variety and common faults of captions given as token lists. Only words count."""
    captions = [_words(candidate) for candidate in candidates]
    size = max(len(captions), 1)
    trigrams = list(map(_trigrams, captions))
    total, distinct = sum(map(len, trigrams)), sum(len(set(own)) for own in trigrams)
    measures = {
        "length": sum(map(len, captions)) / size,
        "distinct_captions": len(set(captions)) / size,
        "distinct_words": len(set(chain.from_iterable(captions))),
        "repeated_trigrams": (total - distinct) / max(total, 1),
    }
    if english:
        measures["bad_endings"] = sum(has_bad_ending(words[-1:]) for words in captions) / size
    return measures


def repeated_trigrams(caption: Sequence[str]) -> int:
    """How many of the caption's trigrams repeat an earlier one in it."""
    trigrams = _trigrams(_words(caption))
    return len(trigrams) - len(set(trigrams))


def has_bad_ending(caption: Sequence[str]) -> bool:
    """Whether the caption stops in mid-phrase, like "a man with a"."""
    return not _DANGLING_WORDS.isdisjoint(_words(caption)[-1:])


def _words(caption: Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(is_word, caption))


def _trigrams(words: Sequence[str]) -> list[tuple[str, str, str]]:
    return list(zip(words, words[1:], words[2:], strict=False))
