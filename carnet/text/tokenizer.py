"""What a model asks of its tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from carnet.text.special import SpecialTokens


class Word(NamedTuple):
    text: str
    places: list[int]  # of its tokens in the caption


class Tokenizer(ABC):
    tokens: list[str]  # by id
    special: SpecialTokens
    paragraphs: bool  # whether a text is split into sentences

    def __len__(self) -> int:
        return len(self.tokens)

    @abstractmethod
    def encode(
        self, text: str, max_length: int | None = None, max_sentences: int | None = None
    ) -> list[int]:
        """`sentence SEP sentence ... EOS`, cut to the limits."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def words(self, ids: Sequence[int]) -> list[Word]:
        """The units that attention is drawn for."""

    @abstractmethod
    def scored_ids(self, ids: Sequence[int]) -> Sequence[int]:
        """A number for each word and boundary that rewards and consensus count in a caption."""

    def reference_ids(self, text: str) -> Sequence[int]:
        """As `scored_ids`, for a whole reference caption."""
        return self.scored_ids(self.encode(text))

    def state(self) -> dict[str, Any] | None:
        """What a checkpoint must hold, besides `tokens`, to make this tokenizer again."""
        return None
