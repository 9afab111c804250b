"""The tokens that are not text. Each tokenizer says which ids they have."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

SPECIAL_NAMES = ("<PAD>", "<BOS>", "<EOS>", "<SEP>", "<UNK>")  # carnet's own vocabularies start so


@dataclass(frozen=True)
class SpecialTokens:
    pad: int
    bos: int
    eos: int
    sep: int  # ends a sentence that is not the last
    unk: int

    @cached_property
    def ids(self) -> list[int]:
        return sorted(set(astuple(self)))

    def is_text(self, tokens: Any) -> Any:
        """For one id, or for each in an array or a tensor."""
        result = tokens != self.ids[0]
        for other in self.ids[1:]:
            result = result & (tokens != other)
        return result
