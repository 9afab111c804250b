"""coco-caption's tokenisation, without Java.

That is Stanford's Penn Treebank tokenizer, lower-cased, less a list of punctuation. The rules
here were found by watching its output; `docs/scores.md` lists the known differences.
"""

import functools
import re
import sys
import unicodedata
from collections.abc import Iterator
from itertools import chain

import regex

from carnet.text.scripts import lower

_BRACKET_NAMES = {
    "(": "-lrb-",
    ")": "-rrb-",
    "[": "-lsb-",
    "]": "-rsb-",
    "{": "-lcb-",
    "}": "-rcb-",
}

# coco-caption means to drop these, but looks for them in capitals after lower-casing.
BRACKETS = frozenset(_BRACKET_NAMES.values())

_RESPELT = _BRACKET_NAMES | {
    "&amp;": "&", "&lt;": "<", "&gt;": ">", "£": "#", "€": "$", "¢": "cents",
    "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3",
}  # fmt: skip

_RUN_TOGETHER = {"cannot", "gimme", "gonna", "gotta", "lemme", "wanna"}  # cut after three letters

# Words that keep their full stop: in any case, only with a capital, and only before a number.
_ABBREVIATIONS = (
    "adm|al|ala|alex|apr|ariz|assn|asst|atty|aug|ave|bancorp|bhd|bldg|blvd|brig|bros|calif|capt|"
    "cf|cie|cmdr|co|col|colo|comdr|conn|corp|cos|cpl|ct|dak|dec|dept|det|dr|drs|ed[.]d|elec|ens|"
    "esq|est|etc|ext|feb|fla|fri|ft|ga|gen|gov|govs|hon|inc|ind|insp|intl|invt|jan|jos|jr|jul|"
    "jun|kan|kans|ky|lieut|lt|ltd|maj|mar|md|messrs|mfg|mich|minn|mlle|mme|mo|mon|mont|mr|mrs|ms|"
    "msgr|mt|mtg|natl|neb|nev|nov|oct|okla|penn|pfc|ph|ph[.]d|plc|pres|prof|profs|pty|pvt|rd|rep|"
    "reps|rev|rt|sen|sens|sep|sept|seq|sfc|sgt|spc|sq|sr|st|ste|supt|sys|tel|tenn|thu|thurs|"
    "treas|tue|tues|univ|va|vs|vt|wed|wis|wisc|wm|wyo"
)
_CAPITAL_ABBREVIATIONS = "ark|az|del|ill|la|mass|miss|ore|pa|tex|wash"
_NUMBER_ABBREVIATIONS = "art|ca|fig|figs|no|nos|op|pp|prop"

_SENTENCE_OPENERS = (
    "a|about|after|an|as|at|but|he|her|here|however|if|in|it|last|many|more|now|once|one|other|"
    "our|she|since|so|some|such|that|the|their|then|there|these|they|this|we|what|when|while|yet|"
    "you"
)

# The only rule that looks past a space: the stop of "plan B. The" or "says no. It" is not the
# word's own. The next caption, which coco-caption would see, usually starts with an opener.
_AFTER_NUMBER_WORD = "|".join(rf"(?<=\b{word}\.)" for word in _NUMBER_ABBREVIATIONS.split("|"))
_SENTENCE_STOP = re.compile(
    rf"\.(?:(?<=(?<![\w.'-])[A-Za-z]\.)(?=\s*$|\s+(?=[A-Z])(?i:{_SENTENCE_OPENERS})(?!\S))"
    rf"|(?i:{_AFTER_NUMBER_WORD})(?!\s?\d|[^\W\d]))"
)

_LETTER = r"[\p{L}\p{M}]"
_ALNUM = r"[\p{L}\p{M}\d]"
_APOSTROPHE = "['\u2019]"
_CLITIC = rf"{_APOSTROPHE}(?i:[smd]|re|ve|ll)"
_NEGATION = rf"(?i:n{_APOSTROPHE}t)"
_WORD = rf"{_LETTER}{_ALNUM}*+(?:[.!?\u200c\u200d]{_LETTER}{_ALNUM}*+)*"  # also "sky.The"
_PART = rf"(?:[dDlLoO]{_APOSTROPHE}{_ALNUM})?{_ALNUM}++"  # also "o'clock"
_ASCII_PART = "[A-Za-z0-9]{1,40}+(?:-[A-Za-z]{1,40}+){0,2}"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z]){0,20}\."

# At each place the longest match wins, and then the earliest rule. A rule's token is its group
# `token` if it has one: the rest only counts towards the length. Repeats that could run far and
# then fail are bounded, which keeps the time linear.
_RULES = [
    regex.compile(rule)
    for rule in (
        rf"(?P<token>[A-Za-z]{{0,40}}[A-MO-Za-mo-z]){_NEGATION}",  # ca n't
        rf"(?P<token>{_WORD})(?:{_CLITIC})?",
        rf"(?:{_CLITIC}|{_NEGATION})(?![A-Za-z])",
        rf"{_PART}(?:[-_\u2010\u2011]{_PART})*",  # t-shirt
        rf"{_ASCII_PART}(?:/{_ASCII_PART}){{1,2}}",  # black/white
        rf"[A-Za-z0-9][A-Za-z0-9.,]{{0,40}}+(?:-(?:[A-Za-z]\.{_ACRONYM}|[A-Za-z0-9]+))+",  # 1.5-ton
        r"[-+]?(?:\d*+(?:[.:,]\d+)+|\d+)",
        r"\d{1,4}-\d{1,4}/\d{1,4}",  # 5-1/2
        _ACRONYM,
        rf"(?i:{_ABBREVIATIONS}|{_NUMBER_ABBREVIATIONS})\.",
        rf"(?=[A-Z])(?i:{_CAPITAL_ABBREVIATIONS})\.",
        r"[A-Z]{1,40}+(?:(?:&amp;|[&+])[A-Z]+)+|[A-Z]{1,40}+\$|[Cc]\+\+|[CcFf]#",  # AT&T, US$
        rf"{_APOSTROPHE}(?i:n{_APOSTROPHE}|n$|em|till?|cause|[2-9]0s|\d\d$)",
        r"(?P<token>'[Tt])(?i:is|was)",
        rf"(?i:(?:dunkin|somethin|ol|[dlj]){_APOSTROPHE}|c'mon|e'er|s'mores|li'l|anti-|pro-)",
        rf"(?P<token>[Yy]{_APOSTROPHE}){_LETTER}",  # y' all
        rf"[A-HJ-XZn]{_APOSTROPHE}{_LETTER}{{2,}}",  # M'Baku
        rf"{_LETTER}{{1,40}}[aeiouyAEIOUY]{_APOSTROPHE}[aeiouA-Z]{_LETTER}*",  # ma'am
        r"""(?i:https?)://[^"<>|(){}]{1,500}[^"<>|(){}.!?,-]""",
        r"""[A-Za-z0-9][^"<>|()@]{0,64}+@(?:[^"<>|().]{1,64}+\.){0,8}[^"<>|().]{1,64}""",
        rf"#{_LETTER}+|@[A-Za-z_]\w*|</?[A-Za-z][\w.:-]{{0,40}}>",  # #tag, @name, <unk>
        r"[<>]?[:;=][-o*']?[()DPdpO\[\]|](?![A-Za-z0-9])|[-^]_[-^]",  # faces
        r"(?i:&(?:amp|lt|gt|quot|apos|nbsp|#\d{1,7});|-[lr][rsc]b-)",
        r"[?!]+|\.{3,}|-+|\*+|_+|#+|@+|<<|>>|''|(?s:.)",
    )
]

# Punctuation, quotation marks, and what Java cannot read: control characters and emoji.
_DROPPED = regex.compile(
    r"""[?!,:;"`\u2013-\u2015\u2018\u2019\u201b-\u201d\u2026«»\u2039\u203a\p{C}]|\.+|''?|-{1,4}"""
    r"|&(?:quot|apos|nbsp);|[\ufe00-\ufe0f]+|(?!\w)[\U00010000-\U0010ffff]"
)
_PUNCTUATION = regex.compile(r"[][(){}]|(?![\x00-\x7f\u00a7\u2030])\p{P}")
_CONTRACTION = regex.compile(f"{_CLITIC}|{_NEGATION}")
_FACE_BRACKETS = str.maketrans({bracket: _BRACKET_NAMES[bracket] for bracket in "()"})


def tokenize(text: str) -> list[str]:
    """The lower-case tokens that coco-caption would score. Equal tokens are one object."""
    return list(chain.from_iterable(map(_remembered, _SENTENCE_STOP.sub(" .", text).split())))


def words_as_spelt(text: str) -> list[str]:
    """The same words for a vocabulary: no symbol is respelt, and no punctuation is a word."""
    return list(chain.from_iterable(map(_as_spelt, _SENTENCE_STOP.sub(" .", text).split())))


@functools.lru_cache(maxsize=1 << 17)
def _remembered(chunk: str) -> tuple[str, ...]:
    """The tokens of some text without spaces."""
    if chunk.isascii() and chunk.isalpha():  # nearly every chunk
        return tuple(map(sys.intern, _spell(chunk.lower())))
    return tuple(sys.intern(word) for token in _cut(chunk) for word in _spell(token.lower()))


@functools.lru_cache(maxsize=1 << 17)
def _as_spelt(chunk: str) -> tuple[str, ...]:
    tokens: list[str] = []
    for token in _cut(chunk):
        if len(tokens) > 1 and tokens[-1] in "'\u2019" and (tokens[-2] + token).isalpha():
            tokens[-2:] = ["".join([*tokens[-2:], token])]  # s'assoit
        else:
            tokens.append(token)
    words: list[str] = []
    for token in map(lower, tokens):
        if token in _RUN_TOGETHER:
            words += _spell(token)
        elif not (token in BRACKETS or _DROPPED.fullmatch(token) or _PUNCTUATION.fullmatch(token)):
            words.append(token)
    return tuple(words)


def _cut(chunk: str) -> Iterator[str]:
    chunk, position = _compose(chunk.replace("\N{SOFT HYPHEN}", "")), 0
    while position < len(chunk):
        yield (token := _next_token(chunk, position))
        position += len(token)


def _compose(text: str, piece: int = 1000) -> str:
    """NFC, so that "café" has one spelling. In pieces, as it is quadratic in a run of accents."""
    pieces = (text[start : start + piece] for start in range(0, len(text), piece))
    return "".join(unicodedata.normalize("NFC", each) for each in pieces)


def _next_token(chunk: str, position: int) -> str:
    if position == 0 and chunk.isalpha():
        return chunk
    matches = filter(None, (rule.match(chunk, position) for rule in _RULES))
    longest = max(matches, key=lambda match: match.end())
    return longest.groupdict().get("token") or longest[0]


def _spell(token: str) -> list[str]:
    """What a token is written as: usually itself, but perhaps nothing, or two words."""
    if token in _RUN_TOGETHER:
        return [token[:3], token[3:]]
    if token.isalpha():
        return [token]
    if _DROPPED.fullmatch(token):
        return []
    if _CONTRACTION.fullmatch(token):
        return [token.replace("\u2019", "'")]
    return [_RESPELT.get(token) or token.replace("&amp;", "&").translate(_FACE_BRACKETS)]


def without_brackets(words: list[str]) -> list[str]:
    return words if BRACKETS.isdisjoint(words) else [w for w in words if w not in BRACKETS]
