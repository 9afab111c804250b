"""Words, characters and letter case in any script, by Unicode's categories."""

import functools
import sys
import unicodedata

import regex

# The contents of character classes, for patterns that are compiled with `regex.V1`.
SOUTH_EAST_ASIAN = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
KATAKANA = r"\p{Katakana}\u30fc\uff70\uff9e\uff9f"  # with the long-vowel and voicing signs
UNSPACED = rf"[[\p{{Han}}\p{{Hiragana}}{KATAKANA}{SOUTH_EAST_ASIAN}]&&[\p{{L}}\p{{Nl}}]]"
ATTACHED = r"\p{M}\u200c\u200d"  # marks and joiners, which belong to the letter before them
# Unicode counts % # & @ and their like as punctuation, but they are read aloud.
PUNCTUATION = r"[[\p{P}|~`^\u00b4\uff5c\uff5e]--[%#&@\u00a7\u2030\u066a\uff05]]"

_ALNUM = rf"[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}{ATTACHED}]*+"
_JOINER = r"[-'\u2019\u2010\u2011\u05f3\u05f4]|(?<=\d)[.,:/\u066b\u066c](?=\d)|(?<=[lL])\u00b7"
_WORD_OR_SYMBOL = regex.compile(
    rf"(?:^-(?=\d))?{_ALNUM}(?:(?:{_JOINER}){_ALNUM})*+|[^{PUNCTUATION}\p{{C}}\p{{M}}]", regex.V1
)
_NOT_SCORED = regex.compile(rf"[{PUNCTUATION}\s\p{{C}}\p{{Variation_Selector}}]+", regex.V1)
_UNSPACED = regex.compile(UNSPACED, regex.V1)
_AROUND_UNSPACED = regex.compile(rf"{UNSPACED}\p{{M}}*+", regex.V1)
_SEGMENTED = regex.compile(rf"{UNSPACED}\p{{M}}*+\s+{UNSPACED}", regex.V1)
_LONGER_THAN_A_WORD = regex.compile(rf"(?:{UNSPACED}\p{{M}}*+){{7}}", regex.V1)
_ONLY_TURKISH = frozenset(
    "\u0131\u0130\u011f\u011e\u015e"
)  # dotless i, dotted I, soft g, S-cedilla
_GREEK_SYMBOL = regex.compile(r"((?<!\p{Greek})[ΓΔΘΛΞΠΣΦΨΩ](?!\p{Greek}))")  # as in 10 kΩ


def normalise(text: str) -> str:
    """NFC, with single spaces. Half a surrogate pair, which JSON can spell, is not text."""
    return " ".join(unicodedata.normalize("NFC", text.encode(errors="ignore").decode()).split())


def is_unspaced(text: str) -> bool:
    """Whether it is mainly in a script such as Chinese or Thai, and not segmented into words."""
    if text.isascii() or not (letters := len(_UNSPACED.findall(text))):
        return False
    is_segmented = _SEGMENTED.search(text) and not _LONGER_THAN_A_WORD.search(text)
    return 4 * letters >= sum(map(str.isalpha, text)) and not is_segmented


def lower(word: str, turkish: bool = False) -> str:
    """In Turkish, the capital I has no dot in lower case either."""
    if turkish or not _ONLY_TURKISH.isdisjoint(word):
        word = word.replace("I", "\u0131").replace("\u0130", "i")
    if word.isascii():
        return word.lower()
    parts = _GREEK_SYMBOL.split(word)
    return "".join(part if place % 2 else part.lower() for place, part in enumerate(parts))


def split_words(text: str, turkish: bool = False) -> list[str]:
    """The words and symbols, in lower case, without any script's punctuation."""
    return [word for chunk in text.split() for word in _words(chunk, turkish)]


def scored_words(text: str, turkish: bool = False) -> list[str]:
    """As `split_words`, with one kind of apostrophe. Unspaced text is split by character."""
    if is_unspaced(text):
        text = _AROUND_UNSPACED.sub(r" \g<0> ", text)
    return split_words(text.replace("\u2019", "'"), turkish)


def scored_characters(text: str) -> list[str]:
    return list(_NOT_SCORED.sub("", unicodedata.normalize("NFC", text.lower())))


@functools.lru_cache(maxsize=1 << 17)
def _words(chunk: str, turkish: bool) -> tuple[str, ...]:
    chunk = unicodedata.normalize("NFC", chunk.replace("\N{SOFT HYPHEN}", ""))
    words = [chunk] if chunk.isalpha() else _WORD_OR_SYMBOL.findall(chunk)
    return tuple(sys.intern(lower(word, turkish)) for word in words)
