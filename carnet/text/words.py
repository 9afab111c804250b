"""The papers' tokenizer: a vocabulary of lower-case words, without punctuation."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any, Self

import regex

from carnet.text import ptb, scripts
from carnet.text.language import Language
from carnet.text.sentences import split_sentences
from carnet.text.tokenizer import Tokenizer, Word, commonest_first

# Spaces that splitting put in: dog 's, € 5, 100 %, 37 ° c, km ²
_ADDED_SPACE = regex.compile(
    r"(?<=\w) (?=(?:n['\u2019]t|['\u2019](?:s|re|ve|ll|d|m))(?: |$))"
    r"|(?<=(?<!\d )\p{Sc}) (?=\d)|(?<=\d) (?=[%\u2030°])|(?<=°) (?=[cf]\b)"
    r"|(?<=\w) (?=[²³¹\u2070-\u2089])"
)


class WordTokenizer(Tokenizer):
    added_space: Any = _ADDED_SPACE  # what decoding removes

    def __init__(
        self, tokens: Sequence[str], paragraphs: bool, language: Language | None = None
    ) -> None:
        super().__init__(tokens, paragraphs)
        self.language = language or Language()

    def extended(self, texts: Iterable[str], min_count: int) -> Self:
        """With the new words that are seen often enough."""
        counts = Counter(word for text in texts for each in self.sentences(text) for word in each)
        tokens = self.tokens + commonest_first(counts, min_count, self.ids)
        return type(self)(tokens, self.paragraphs, self.language)

    def sentences(self, text: str) -> list[list[str]]:
        """Outside paragraphs, a caption is one sentence."""
        parts = split_sentences(text) if self.paragraphs else [text]
        return list(filter(None, map(self._split, parts)))

    def encode(
        self, text: str, max_length: int | None = None, max_sentences: int | None = None
    ) -> list[int]:
        sentences, unknown = self.sentences(text), self.special.unk
        kept = [words[:max_length] for words in sentences]
        ids = [[self.ids.get(word, unknown) for word in words] for words in kept[:max_sentences]]
        return self._joined(ids, is_cut=len(sentences) == 1 and kept != sentences)

    def decode(self, ids: Sequence[int]) -> str:
        runs = groupby(ids, key=lambda index: index in (self.special.sep, self.special.eos))
        texts = [self._join([self.tokens[n] for n in run]) for ends, run in runs if not ends]
        return " ".join(f"{text.removesuffix('.')}." if self.paragraphs else text for text in texts)

    def words(self, ids: Sequence[int]) -> list[Word]:
        real = (place for place, index in enumerate(ids) if self.special.is_text(index))
        return [Word(self.tokens[ids[place]], [place]) for place in real]

    def scored_ids(self, ids: Sequence[int]) -> Sequence[int]:
        return ids

    def state(self) -> dict[str, Any] | None:
        return {"language": asdict(self.language)}

    def _split(self, sentence: str) -> list[str]:
        if self.language.tokens == "ptb":
            return ptb.words_as_spelt(sentence)
        return scripts.split_words(sentence, self.language.turkish)

    def _join(self, words: list[str]) -> str:
        return self.added_space.sub("", " ".join(words))
