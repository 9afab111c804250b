"""Captions to the tokens that a model learns and that scores count, and back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from carnet.text import ptb
from carnet.text.sentences import split_sentences

SPACE = "▁"  # stands for a space among character tokens
_BEFORE_CLITIC = re.compile(r"(?<=\w) (?=(?:n't|'(?:s|re|ve|ll|d|m))(?: |$))")


@dataclass(frozen=True)
class Tokenizer:
    unit: str = "words"  # or characters, for scripts that are written without spaces
    paragraphs: bool = False

    def for_scoring(self, text: str) -> list[str]:
        """Words are coco-caption's tokens."""
        words = ptb.tokenize(text)
        return words if self.unit == "words" else list("".join(_without_brackets(words)))

    def sentences(self, text: str) -> list[list[str]]:
        """The tokens to learn. Outside paragraphs, a caption is one sentence."""
        parts = split_sentences(text) if self.paragraphs else [text]
        sentences = filter(None, (_without_brackets(ptb.tokenize(part)) for part in parts))
        return [words if self.unit == "words" else list(SPACE.join(words)) for words in sentences]

    def join(self, sentences: Sequence[Sequence[str]]) -> str:
        if self.unit == "words":
            texts = [_BEFORE_CLITIC.sub("", " ".join(words)) for words in sentences]
        else:
            texts = ["".join(characters).replace(SPACE, " ") for characters in sentences]
        return " ".join(f"{text.removesuffix('.')}." if self.paragraphs else text for text in texts)


def _without_brackets(words: list[str]) -> list[str]:
    if ptb.BRACKETS.isdisjoint(words):
        return words
    return [word for word in words if word not in ptb.BRACKETS]
