"""Splitting untidy paragraphs into sentences.

People leave out spaces and capitals, so a full stop ends a sentence unless there is a reason
against it. Every rule looks a bounded distance around the stop, which keeps the time linear.
"""

import re
from collections.abc import Iterator

import regex

from carnet.text.scripts import UNSPACED

# The ideographic stop, the full-width ! and ?, and the dandas. They have no other use.
CERTAIN_STOPS = "\u3002\uff01\uff1f\u0964\u0965"
STOPS = f".!?{CERTAIN_STOPS}"
CLOSERS = ")\\]\u201d\u2019\u00bb\u300d\u300f\uff09"
CONTEXT = 24  # characters on each side of a stop

ENDING_OR_QUOTATION = re.compile(
    rf"""(?P<ending> [{STOPS}] (?:\ ?[{STOPS}{CLOSERS}] | ["'](?!\w) | \ "(?=\ [A-Z]|$))*+ )
    # Text quoted within a sentence is passed over, all but its last character.
    | (?<=[\w,:]\ ) ["\u201c] (?=\w) [^"\u201c\u201d]{{0,100}} (?=[^"\ ]["\u201d](?!\w))""",
    re.VERBOSE,
)
# These match a stop together with the text before it, or a stop with the text after it.
LEADING_ABBREVIATION = re.compile(r"\b(?:mrs?|ms|prof|vs|e\.g|i\.e|approx|www)\.$", re.IGNORECASE)
ABBREVIATION = re.compile(
    r"(?<![\w'\u2019])(?:[A-Z]|(?i:(?:[a-z]\.)+[a-z]|st|ave|rd|blvd|ln|dr|mt|ft|jr|sr|inc|ltd|co"
    r"|corp|bros|dept|etc|lbs?|oz))\.$"
)
WORD_GOES_ON = re.compile(r"\.(?:com|org|net|edu|gov|co|uk|s)\b")  # ".s" is a mistyped "'s"
# These match both sides, joined by a line feed.
INSIDE_NUMBER = re.compile(r"[\d $]\.\n\d|\b[Nn]o\.\n ?\d")
INSIDE_INITIALS = re.compile(r"(?<![\w'])[^\W\d]\.\n[^\W\d](?:\.|(?<![AI])\b)")

USUAL_OPENER = re.compile(
    r"(?i:an?|the|there|this|these|it|its|he|she|they|his|her|their|one|two|some|in|on|at|to"
    r"|behind|above|below|under|next|near)\b"
)


def split_sentences(paragraph: str) -> list[str]:
    """The sentences, each with its own punctuation and with single spaces.

    No word is changed or lost. A piece with no letter or digit in it is not a sentence.
    """
    pieces = (piece.strip() for block in _blocks(paragraph) for piece in _cut(block))
    return [piece for piece in pieces if any(map(str.isalnum, piece))]


def _blocks(paragraph: str) -> list[str]:
    """A line break separates sentences before a capital or an empty line. Otherwise it wraps."""
    blocks: list[list[str]] = [[]]
    for line in paragraph.splitlines():
        words = line.split()
        if not words or words[0][0].isupper():
            blocks.append([])
        blocks[-1] += words
    return [" ".join(words) for words in blocks]


def _cut(text: str) -> Iterator[str]:
    start = 0
    for match in ENDING_OR_QUOTATION.finditer(text):
        before = text[max(0, match.start() - CONTEXT) : match.start()]
        after = text[match.end() : match.end() + CONTEXT]
        if match["ending"] and _ends_sentence(before, match["ending"], after):
            yield text[start : match.end()]
            start = match.end()
    yield text[start:]


def _ends_sentence(before: str, ending: str, after: str) -> bool:
    following = after.lstrip()
    if any(stop in ending for stop in CERTAIN_STOPS):
        return True
    if following.startswith((",", ";", ":")):
        return False
    if ending[-1] not in STOPS:  # a quotation or a bracket closes, perhaps in mid-sentence
        return not following[:1].islower()
    if ending != ".":
        return True
    around = f"{before}.\n{after}"
    if INSIDE_NUMBER.search(around) or INSIDE_INITIALS.search(around):
        return False
    if LEADING_ABBREVIATION.search(f"{before}.") or WORD_GOES_ON.match(f".{after}"):
        return False
    if abbreviation := ABBREVIATION.search(f"{before}."):
        # A capital is enough after "t.v.", but after "St." or "U.S." it may begin a name.
        name_may_follow = abbreviation[0][0].isupper() and not USUAL_OPENER.match(following)
        return following[:1].isupper() and not name_may_follow
    return True


def as_sentence(caption: str) -> str:
    """With a capital first and a stop last, for captions that people typed in a hurry."""
    text = re.sub(r" ([.,;:!?])(?= |$)", r"\1", " ".join(caption.split()))
    if text.isupper() and not regex.search(r"\p{Lo}", text):  # CT, in Chinese, is not shouting
        text = text.lower()
    if not regex.match(r"\w+\p{Lu}", text):  # as in iPhone
        text = text[:1].upper() + text[1:]
    return text + "." * (text[-1:].isalnum() and not regex.search(UNSPACED, text, regex.V1))
