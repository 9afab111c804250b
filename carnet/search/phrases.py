"""Finding words and phrases in a caption as its tokens arrive, however those spell them."""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import combinations
from string import capwords
from typing import NamedTuple

import regex

from carnet.text.pieces import PieceTokenizer
from carnet.text.scripts import PUNCTUATION, UNSPACED, is_unspaced, lower, normalise
from carnet.text.tokenizer import Tokenizer
from carnet.text.words import WordTokenizer

_KINDS = regex.compile(
    rf"(?P<space>[\s\p{{Cc}}\u200b])|(?P<unseen>[\p{{Cf}}\p{{Variation_Selector}}])"
    rf"|(?P<punctuation>{PUNCTUATION})|(?P<letter>[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}])|.",
    regex.V1,
)
_GAP = re.compile(r"\.* [ .]*")  # in folded text, between two words


class _Folding(dict[int, str]):
    """For `str.translate`: text in one case and one Unicode form, with spaces around its words.

    A symbol is a word, and so is each character of a script without spaces.
    """

    def __init__(self, turkish: bool, joined: bool) -> None:
        self.turkish, self.punctuation = turkish, "." if joined else " "

    def __missing__(self, code: int) -> str:
        kind, plain = _KINDS.match(chr(code)).lastgroup, unicodedata.normalize("NFKC", chr(code))
        letters = unicodedata.normalize("NFD", lower(plain, self.turkish).casefold())
        by_kind = {"space": " ", "unseen": "", "punctuation": self.punctuation, "letter": letters}
        self[code] = by_kind.get(kind, f" {plain} ")
        return self[code]


_folding = cache(_Folding)


def fold(tokenizer: Tokenizer, text: str) -> str:
    return text.translate(_folding(_is_turkish(tokenizer), False))


class Match(NamedTuple):
    """All that matters of the text so far."""

    tail: str = " "  # its longest end that begins a phrase
    pending: bytes = b""  # that are no character yet


class Phrases:
    """With `joined`, punctuation within a word does not split it, so "dog's" is not "dog"."""

    def __init__(self, tokenizer: Tokenizer, phrases: Iterable[str], joined: bool = False) -> None:
        self.special, self.spellings = tokenizer.special, _spellings(tokenizer)
        self.folding = _folding(_is_turkish(tokenizer), joined)
        self.patterns = {_GAP.sub(" ", f" {phrase.translate(self.folding)} ") for phrase in phrases}
        self.beginnings = {each[:end] for each in self.patterns for end in range(1, len(each))}

    def after(self, match: Match, token: int) -> Match | None:
        """None when the token completes a phrase, which takes the end of its last word."""
        data = match.pending + self.spellings[token]
        new, used = codecs.utf_8_decode(data, "ignore", False)
        text = _GAP.sub(" ", match.tail + new.translate(self.folding))
        gaps = [place for place, each in enumerate(text) if each == " "]
        if any(text[start : end + 1] in self.patterns for start, end in combinations(gaps, 2)):
            return None
        if token == self.special.sep:  # no phrase spans two sentences
            return Match()
        tails = (text[start:] for start in gaps if text[start:].rstrip(".") in self.beginnings)
        return Match(next(tails, ""), data[used:])

    def along(self, tokens: Iterable[int]) -> list[Match | None]:
        """The match after each of a caption's tokens."""
        matches: list[Match | None] = [Match()]
        for token in tokens:
            matches.append(matches[-1] and self.after(matches[-1], token))
        return matches[1:]

    def is_complete(self, match: Match | None) -> bool:
        """Whether the text would hold a phrase if it ended here."""
        return match is None or self.after(match, self.special.eos) is None

    def are_in(self, tokens: Iterable[int]) -> bool:
        return self.along([*tokens, self.special.eos])[-1] is None


@lru_cache(maxsize=2)
def folded_tokens(tokenizer: Tokenizer) -> list[str | None]:
    """Each token's text as `Phrases` reads it, or None if it holds part of a character."""
    texts = (each.decode(errors="replace") for each in _spellings(tokenizer))
    return [None if "\ufffd" in text else fold(tokenizer, text) for text in texts]


def usual_spellings(tokenizer: Tokenizer, phrase: str) -> list[list[int]]:
    """The tokens that the model has learnt to write a phrase with, in any usual case."""
    phrase = normalise(phrase)
    small = lower(phrase, _is_turkish(tokenizer))
    forms = dict.fromkeys([phrase, small, small.capitalize(), capwords(small)])
    if isinstance(tokenizer, PieceTokenizer):
        spaces = ("", " ") if is_unspaced(phrase[:1]) else (" ",)
        spellings = [tokenizer.pieces(space + form) for form in forms for space in spaces]
    else:  # as it is spelt after another word
        spellings = [tokenizer.encode(f"a {form}")[1:-1] for form in forms]
    return [ids for ids in spellings if ids and is_writable(tokenizer, ids)]


def is_writable(tokenizer: Tokenizer, ids: Iterable[int]) -> bool:
    return {*ids}.isdisjoint([tokenizer.special.unk, *tokenizer.unwritten])


def _is_turkish(tokenizer: Tokenizer) -> bool:
    return isinstance(tokenizer, WordTokenizer | PieceTokenizer) and tokenizer.language.turkish


@lru_cache(maxsize=2)
def _spellings(tokenizer: Tokenizer) -> list[bytes]:
    """What each token adds to a caption. A boundary adds a space."""
    special = tokenizer.special
    if isinstance(tokenizer, PieceTokenizer):
        spellings = list(tokenizer.spellings)
    else:  # decoding it after a word shows whether a space comes first
        tokens = tokenizer.tokens
        word = next((n for n, each in enumerate(tokens) if each.isalpha()), special.unk)
        texts = (tokenizer.decode([word, n])[len(tokens[word]) :] for n in range(len(tokens)))
        spellings = [text.removesuffix(".").encode() for text in texts]
    for token in special.ids:
        spellings[token] = b" " if token in (special.sep, special.eos) else b""
    return spellings


class Numbering[State](dict[State, int]):
    """Gives each new state the next number, so that it can travel in an array."""

    def __init__(self, first: State) -> None:
        super().__init__({first: 0})
        self.states = [first]

    def __missing__(self, state: State) -> int:
        self[state] = len(self.states)
        self.states.append(state)
        return self[state]
