"""A token for each character of the text, in lower case."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from carnet.text.pieces import PieceTokenizer
from carnet.text.scripts import lower
from carnet.text.tokenizer import commonest_first


class CharacterTokenizer(PieceTokenizer):
    def extended(self, texts: Sequence[str], min_count: int) -> Self:
        """With the new characters that are seen often enough."""
        sentences = [sentence for text in texts for sentence in self.sentences(text)]
        tokens = self.tokens + commonest_first(Counter("".join(sentences)), min_count, self.ids)
        return self._with_tokens(tokens, sentences)

    def sentences(self, text: str) -> list[str]:
        parts = [
            " ".join(lower(word, self.language.turkish) for word in sentence.split(" "))
            for sentence in super().sentences(text)
        ]
        return [parts[0].lstrip(), *parts[1:]] if parts else []

    def pieces(self, sentence: str) -> list[int]:
        return [self.ids.get(character, self.special.unk) for character in sentence]
