"""The papers' tokenizer: a vocabulary of lower-case words, or of characters."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Self

from carnet.text import ptb
from carnet.text.sentences import split_sentences
from carnet.text.special import SpecialTokens
from carnet.text.tokenizer import Tokenizer, Word

SPECIAL_NAMES = ("<PAD>", "<BOS>", "<EOS>", "<SEP>", "<UNK>")  # words are lower case
SPACE = "▁"  # stands for a space among character tokens
_BEFORE_CLITIC = re.compile(r"(?<=\w) (?=(?:n't|'(?:s|re|ve|ll|d|m))(?: |$))")


class WordTokenizer(Tokenizer):
    special = SpecialTokens(*range(len(SPECIAL_NAMES)))

    def __init__(self, tokens: Sequence[str], paragraphs: bool, characters: bool = False) -> None:
        self.tokens = list(tokens)  # starting with SPECIAL_NAMES
        self.ids = {token: index for index, token in enumerate(tokens)}
        self.paragraphs, self.characters = paragraphs, characters

    def extended(self, texts: Iterable[str], min_count: int) -> Self:
        """With the new words that are seen often enough: commonest first, then alphabetical."""
        counts = Counter(word for text in texts for each in self.sentences(text) for word in each)
        new = sorted(word for word in counts if counts[word] >= min_count and word not in self.ids)
        new.sort(key=counts.__getitem__, reverse=True)
        return type(self)(self.tokens + new, self.paragraphs, self.characters)

    def sentences(self, text: str) -> list[list[str]]:
        """Outside paragraphs, a caption is one sentence."""
        parts = split_sentences(text) if self.paragraphs else [text]
        sentences = filter(None, (ptb.without_brackets(ptb.tokenize(part)) for part in parts))
        return [list(SPACE.join(words)) if self.characters else words for words in sentences]

    def encode(
        self, text: str, max_length: int | None = None, max_sentences: int | None = None
    ) -> list[int]:
        sentences, special = self.sentences(text) or [[]], self.special
        ids: list[int] = []
        for words in sentences[:max_sentences]:
            ids += [self.ids.get(word, special.unk) for word in words[:max_length]]
            ids.append(special.sep)
        # No end token after a cut, or the model would learn to stop in mid-sentence.
        is_cut = len(sentences) == 1 and len(sentences[0]) >= len(ids)
        return ids[:-1] if is_cut else [*ids[:-1], special.eos]

    def decode(self, ids: Sequence[int]) -> str:
        runs = groupby(ids, key=lambda index: index in (self.special.sep, self.special.eos))
        sentences = [[self.tokens[index] for index in run] for ends, run in runs if not ends]
        if self.characters:
            texts = ["".join(characters).replace(SPACE, " ") for characters in sentences]
        else:
            texts = [_BEFORE_CLITIC.sub("", " ".join(words)) for words in sentences]
        return " ".join(f"{text.removesuffix('.')}." if self.paragraphs else text for text in texts)

    def words(self, ids: Sequence[int]) -> list[Word]:
        real = (place for place, index in enumerate(ids) if self.special.is_text(index))
        return [Word(self.tokens[ids[place]], [place]) for place in real]

    def scored_ids(self, ids: Sequence[int]) -> Sequence[int]:
        return ids
