"""Words to ids, and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import Self

from carnet.tokens import EOS, SEP, SPECIAL_TOKENS, UNK


class Vocabulary:
    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = list(tokens)  # starting with SPECIAL_TOKENS
        self.ids = {token: index for index, token in enumerate(tokens)}

    @classmethod
    def count(cls, sentences: Iterable[Sequence[str]], min_count: int) -> Self:
        """The words seen often enough, commonest first, and then in alphabetical order."""
        counts = Counter(chain.from_iterable(sentences))
        words = sorted(word for word, count in counts.items() if count >= min_count)
        return cls([*SPECIAL_TOKENS, *sorted(words, key=counts.__getitem__, reverse=True)])

    def __len__(self) -> int:
        return len(self.tokens)

    def extended(self, other: Self) -> Self:
        """Our words under their own ids, followed by the other's new ones."""
        return type(self)(self.tokens + [word for word in other.tokens if word not in self.ids])

    def encode(self, sentences: Sequence[Sequence[str]]) -> list[int]:
        """`words SEP words ... EOS`"""
        ids = []
        for words in sentences:
            ids += [self.ids.get(word, UNK) for word in words]
            ids.append(SEP)
        ids[-1] = EOS
        return ids

    def decode(self, ids: Sequence[int]) -> list[list[str]]:
        runs = groupby(ids, key=lambda index: index in (SEP, EOS))
        return [[self.tokens[index] for index in run] for boundary, run in runs if not boundary]
