"""What a model asks of its tokenizer."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from carnet.text.special import SPECIAL_NAMES, SpecialTokens


class Word(NamedTuple):
    text: str  # as the decoded caption spells it
    places: list[int]  # of its tokens in the caption


class Tokenizer(ABC):
    special = SpecialTokens(*range(len(SPECIAL_NAMES)))
    unwritten: Sequence[int] = ()  # tokens that serve encoding, but that a search must not choose
    scoring = "words"  # what to tell the `Scorer` about this model's captions

    def __init__(self, tokens: Sequence[str], paragraphs: bool) -> None:
        self.tokens = list(tokens)  # by id
        self.ids = {token: index for index, token in enumerate(tokens)}
        self.paragraphs = paragraphs  # whether a text is split into sentences

    def __len__(self) -> int:
        return len(self.tokens)

    @abstractmethod
    def encode(
        self, text: str, max_length: int | None = None, max_sentences: int | None = None
    ) -> list[int]:
        """`sentence SEP sentence ... EOS`, cut to `max_length` words a sentence."""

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

    def whole_words(self) -> dict[int, str]:
        """The tokens that a file of word vectors may have, by id, as it would spell them."""
        return {n: token for n, token in enumerate(self.tokens) if self.special.is_text(n)}

    def state(self) -> dict[str, Any] | None:
        """What a checkpoint must hold, besides `tokens`, to make this tokenizer again."""
        return None

    def _joined(self, sentences: Sequence[Sequence[int]], is_cut: bool) -> list[int]:
        """No end token follows a cut, or the model would learn to stop in mid-sentence."""
        ids: list[int] = []
        for sentence in sentences:
            ids += sentence
            ids.append(self.special.sep)
        ids[-1:] = () if is_cut else (self.special.eos,)
        return ids


def commonest_first(counts: Counter[str], min_count: int, known: Container[str]) -> list[str]:
    """The new tokens that are seen often enough. Equally common ones are in alphabetical order."""
    new = (token for token, count in counts.items() if count >= min_count and token not in known)
    return sorted(new, key=lambda token: (-counts[token], token))
