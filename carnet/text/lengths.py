"""How many words some pieces of text make, for the length limits.

Lengths are in quarters of a word, as a script without spaces has several characters to a word.
Punctuation counts for nothing.
"""

from typing import NamedTuple

import regex

from carnet.text.scripts import ATTACHED, PUNCTUATION, UNSPACED

WORD, HAN_CHARACTER, OTHER_UNSPACED_CHARACTER = 4, 2, 1
SHORTEST_BUDGET = 10  # words; one long word must fit, whatever the limit

_KINDS = regex.compile(
    rf"(?P<space> )|(?P<unspaced>(?P<han>(?=\p{{Han}}))?{UNSPACED})"
    rf"|[^ {PUNCTUATION}{ATTACHED}{UNSPACED}]+",
    regex.V1,
)


class Step(NamedTuple):
    """What a piece does to the count."""

    length: int
    in_word: bool  # whether a letter that came next would continue a word


def measure(text: str, in_word: bool = False) -> Step:
    length = 0
    for match in _KINDS.finditer(text):
        if match["unspaced"]:
            length += OTHER_UNSPACED_CHARACTER if match["han"] is None else HAN_CHARACTER
        elif not match["space"] and not in_word:
            length += WORD
        in_word = not (match["space"] or match["unspaced"])
    return Step(length, in_word)


def most_pieces(words: int, pieces_per_word: int) -> int:
    """A second limit, which ends a word that would go on for ever."""
    return max(words, SHORTEST_BUDGET) * pieces_per_word
