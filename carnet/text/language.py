"""What must be known about a set of captions' language to split them into words."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

from carnet.text import ptb, scripts

# The ways to split text for scoring, by the name that a result's `protocol` gives them.
SCORED_TOKENS: dict[str, Callable[[str], list[str]]] = {
    "ptb": ptb.tokenize,
    "unicode": scripts.scored_words,
    "unicode-turkish": partial(scripts.scored_words, turkish=True),
    "characters": scripts.scored_characters,
    "ptb-characters": lambda text: list("".join(ptb.without_brackets(ptb.tokenize(text)))),
}
SAMPLE = 400  # captions that decide the language

_ENGLISH = frozenset(
    "the with and of are is on at his her their its this that there while from to for by has "  # noqa: SIM905
    "or it two three some into over near next wearing man woman people dog white black".split()
)
_ALSO_ENGLISH = frozenset(("a", "an", "in"))  # as common in several other languages
# Common words that need no accent, of other languages in the Latin script.
_FOREIGN = frozenset(
    "ein eine einem einen einer der das dem und mit auf im ist sind zwei von vor zu bei hund mann "  # noqa: SIM905
    "frau een het op zijn twee ett och og av som det til med un une le les des du et dans sur avec "
    "est deux au aux de la el los las una unos en con y por del dos sobre um uma em na da com e "
    "il di che uno sul sulla nel della si se v ve z w je u ja egy az bir ile bu seorang sebuah "
    "seekor yang dengan sedang dan ang ng mga sa ya wa kwa katika cu pe ir ar".split()
)
_TURKISH = re.compile("[\u0131\u0130\u011f\u011e\u015f\u015e]")
_ROMANIAN = re.compile("[\u0103\u0102\u0163\u021b]")  # it shares the S with a cedilla
_LAST_LATIN = "\u024f"


@dataclass(frozen=True)
class Language:
    tokens: str = "ptb"  # a key of SCORED_TOKENS
    english: bool = True

    @classmethod
    def of(cls, captions: Iterable[str]) -> Self:
        """Text is split as English unless it has more signs of another language."""
        ordered = sorted(captions)  # so that their order does not matter
        sample = ordered[:: len(ordered) // SAMPLE + 1]
        words = [word for text in sample for word in scripts.split_words(text) if word[0].isalpha()]
        english = sum((word in _ENGLISH) + (word in _ALSO_ENGLISH) / 2 for word in words)
        if sum(map(_foreignness, words)) <= max(english, len(words) / 20):
            # Many different words, and hardly a common English one, are some other language.
            return cls("ptb", english=len(set(words)) < 100 or english > len(words) / 100)
        if 4 * sum(map(scripts.is_unspaced, sample)) > len(sample):
            return cls("characters", english=False)
        turkish = sum(bool(_TURKISH.search(text)) - bool(_ROMANIAN.search(text)) for text in sample)
        return cls("unicode-turkish" if 4 * turkish > len(sample) else "unicode", english=False)

    @property
    def turkish(self) -> bool:
        return self.tokens == "unicode-turkish"

    def scored_tokens(self, text: str) -> list[str]:
        return SCORED_TOKENS[self.tokens](text)


def _foreignness(word: str) -> float:
    """An accent or a lone letter counts for half: English has "café" and "vitamin E"."""
    if word.isascii():
        return (word in _FOREIGN) / (2 if len(word) == 1 else 1)
    if scripts.is_unspaced(word):
        return len(word) / 3  # it is a run of words
    return 1 if word[0] > _LAST_LATIN and len(word) > 2 else 0.5
