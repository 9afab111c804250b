"""What tokenizers share whose tokens are pieces of the text, which decoding lays end to end."""

import codecs
import functools
import hashlib
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import chain, groupby, pairwise
from typing import Any, Self

import regex

from carnet.text import lengths
from carnet.text.language import Language
from carnet.text.scripts import ATTACHED, PUNCTUATION, UNSPACED, normalise
from carnet.text.sentences import split_sentences
from carnet.text.tokenizer import Tokenizer, Word

FEWEST_PIECES_PER_WORD, MOST_PIECES_PER_WORD = 4, 24
_AFTER_OTHER_STOP = regex.compile(r"(?<=[\p{Sentence_Terminal}--[.!?]])\s", regex.V1)  # Urdu's
_IN_WORD = rf"[^ {PUNCTUATION}{UNSPACED}]"
# A word, without the punctuation around it; or one character of a script without spaces.
_WORD = regex.compile(
    rf"(?P<unspaced>{UNSPACED}[{ATTACHED}]*+)|{_IN_WORD}++(?:{PUNCTUATION}++{_IN_WORD}++)*+",
    regex.V1,
)


class PieceTokenizer(Tokenizer):
    def __init__(
        self,
        tokens: Sequence[str],
        paragraphs: bool,
        language: Language,
        pieces_per_word: int = FEWEST_PIECES_PER_WORD,
    ) -> None:
        super().__init__(tokens, paragraphs)
        self.language = language
        self.pieces_per_word = pieces_per_word  # enough for every training caption
        self.spellings = [  # in UTF-8, by id
            token.encode() if self.special.is_text(index) else b""
            for index, token in enumerate(tokens)
        ]

    @abstractmethod
    def pieces(self, sentence: str) -> list[int]:
        """The ids for one of `sentences`."""

    def sentences(self, text: str) -> list[str]:
        """The text in consecutive parts, each with any space before it. The first is given one."""
        whole, starts, end = normalise(text), [], 0
        parts = _AFTER_OTHER_STOP.split(text) if self.paragraphs else []
        for sentence in chain.from_iterable(map(split_sentences, parts)):
            start = whole.find(sentence := normalise(sentence), end)
            if start >= 0:
                starts.append(start - (whole[start - 1 : start] == " "))
                end = start + len(sentence)
        first, *others = (whole[a:b] for a, b in pairwise([0, *starts[1:], len(whole)]))
        return [f" {first}", *others] if whole else []

    @functools.cached_property
    def steps(self) -> list[list[lengths.Step]]:
        """[2, V] What each token adds to a length, between words and within one."""
        texts = [self.spell([index]) for index in range(len(self))]
        return [[lengths.measure(text, in_word) for text in texts] for in_word in (False, True)]

    def encode(
        self, text: str, max_length: int | None = None, max_sentences: int | None = None
    ) -> list[int]:
        sentences = list(map(self.pieces, self.sentences(text)))
        kept = [self._shortened(ids, max_length) if max_length else ids for ids in sentences]
        return self._joined(kept[:max_sentences], len(sentences) == 1 and kept != sentences)

    def spell(self, ids: Iterable[int]) -> str:
        """Bytes that make no whole character are left out."""
        return b"".join(map(self.spellings.__getitem__, ids)).decode(errors="ignore")

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._spelt(ids)[0].split())

    def words(self, ids: Sequence[int]) -> list[Word]:
        text, owners = self._spelt(ids)
        words: list[Word] = []
        for match in _WORD.finditer(text):
            places = sorted(set(chain.from_iterable(owners[match.start() : match.end()])))
            if match["unspaced"] and words and places[0] in words[-1].places:  # one piece, one map
                last = words.pop()
                words.append(Word(last.text + match[0], sorted({*last.places, *places})))
            else:
                words.append(Word(match[0], places))
        return words

    def scored_ids(self, ids: Sequence[int]) -> Sequence[int]:
        scored: list[int] = []
        for is_boundary, run in groupby(ids, {self.special.sep, self.special.eos}.__contains__):
            tokens = list(run)
            scored += tokens if is_boundary else self._word_ids(self.spell(tokens))
        return scored

    def reference_ids(self, text: str) -> Sequence[int]:
        return self._joined(list(map(self._word_ids, self.sentences(text))), is_cut=False)

    def whole_words(self) -> dict[int, str]:
        texts = {index: self.spell([index]) for index in super().whole_words()}
        # A piece that is spelt like a word, but has no space before it, is only the end of one.
        return {
            index: text.strip()
            for index, text in texts.items()
            if text.strip() and index not in self.unwritten
            if self.steps[False][index].length == self.steps[True][index].length
        }

    def state(self) -> dict[str, Any]:
        return {"language": asdict(self.language), "pieces_per_word": self.pieces_per_word}

    def _with_tokens(self, tokens: Sequence[str], sentences: Iterable[str]) -> Self:
        """A tokenizer like this, whose `pieces_per_word` is enough for the sentences."""
        new = type(self)(tokens, self.paragraphs, self.language, self.pieces_per_word)
        new._fit_pieces_per_word(sentences)
        return new

    def _fit_pieces_per_word(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            count = len(self.pieces(sentence))
            if count > lengths.most_pieces(0, self.pieces_per_word):
                words = lengths.measure(sentence).length // lengths.WORD
                needed = math.ceil(count / lengths.most_pieces(words, 1))
                self.pieces_per_word = max(self.pieces_per_word, needed)
        self.pieces_per_word = min(self.pieces_per_word, MOST_PIECES_PER_WORD)

    def _word_ids(self, text: str) -> list[int]:
        return list(map(_word_id, self.language.scored_tokens(text)))

    def _shortened(self, ids: list[int], words: int) -> list[int]:
        ids = ids[: lengths.most_pieces(words, self.pieces_per_word)]
        length, in_word, steps = 0, False, self.steps
        for place, index in enumerate(ids):
            added, in_word = steps[in_word][index]
            if length and added and length + added > words * lengths.WORD:
                return ids[:place]
            length += added
        return ids

    def _spelt(self, ids: Sequence[int]) -> tuple[str, list[list[int]]]:
        """The text, and for each of its characters the places of the tokens that spell it."""
        characters: list[str] = []
        owners: list[list[int]] = []
        pending: list[int] = []  # the places of bytes that are no character yet
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        for place, index in enumerate(ids):
            if index == self.special.sep and characters and characters[-1].isalnum():
                text, pending = " ", [place]  # a sentence was made to end without its stop
                decoder.reset()
            else:
                pending = [*pending[-3:], place]
                text = decoder.decode(self.spellings[index])
            if text:
                characters += text
                owners += [[each for each in pending if self.spellings[ids[each]]]] * len(text)
                pending = [place] if decoder.getstate()[0] else []  # it may begin the next too
        return "".join(characters), owners


@functools.lru_cache(maxsize=1 << 17)
def _word_id(word: str) -> int:
    """A hash, as there is no list of all words. Checkpoints hold it, so it must never change."""
    digest = hashlib.blake2b(word.encode(), digest_size=7).digest()
    return 1 << 56 | int.from_bytes(digest, "big")
