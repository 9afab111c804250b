"""The tokenizers of format-1 checkpoints, which learnt the scorer's tokens, respelt as they are.

Their runs resume, and are scored, exactly as they began. No new run uses them.
"""

import re
from collections.abc import Sequence

from carnet.text import ptb
from carnet.text.tokenizer import Word
from carnet.text.words import WordTokenizer

SPACE = "▁"  # stands for a space among character tokens
_BEFORE_CLITIC = re.compile(r"(?<=\w) (?=(?:n't|'(?:s|re|ve|ll|d|m))(?: |$))")


class Format1Words(WordTokenizer):
    scoring = "ptb"
    added_space = _BEFORE_CLITIC

    def state(self) -> None:
        return None

    def _split(self, sentence: str) -> list[str]:
        return ptb.without_brackets(ptb.tokenize(sentence))


class Format1Characters(Format1Words):
    scoring = "ptb-characters"

    def words(self, ids: Sequence[int]) -> list[Word]:
        return [word for word in super().words(ids) if word.text != SPACE]

    def _split(self, sentence: str) -> list[str]:
        return list(SPACE.join(super()._split(sentence)))

    def _join(self, words: list[str]) -> str:
        return "".join(words).replace(SPACE, " ")
