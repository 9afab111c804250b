"""A pretrained language model's own tokenizer, and its prompt."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any, Self

from carnet.errors import require
from carnet.text.language import Language
from carnet.text.pieces import FEWEST_PIECES_PER_WORD, PieceTokenizer
from carnet.text.special import SpecialTokens

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
# Byte-level BPE (Radford et al. 2019) spells a byte as itself if it prints, or else from U+0100 on.
_PRINTED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTED} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTED}))
}


@dataclass(frozen=True)
class Prompt:
    """The tokens around an image's, and the one that ends the answer."""

    before: list[int]
    after: list[int]  # never empty: its last token predicts the caption's first
    end: int


class PretrainedTokenizer(PieceTokenizer):
    """A line break separates sentences. BOS stands for the prompt's last token."""

    def __init__(
        self,
        definition: str,  # the `tokenizers` library's JSON
        prompt: Prompt,
        paragraphs: bool,
        language: Language,
        pieces_per_word: int = FEWEST_PIECES_PER_WORD,
    ) -> None:
        from tokenizers import Tokenizer

        self.definition, self.prompt = definition, prompt
        self.library = Tokenizer.from_str(definition)
        self.library.encode_special_tokens = True  # a caption that spells one stays text
        self.library.no_truncation()
        self.library.no_padding()
        self.is_byte_level = "ByteLevel" in str(self.library.decoder)
        size = max(self.library.get_vocab().values()) + 1
        tokens = [self.library.id_to_token(index) or "" for index in range(size)]
        marks = {
            index for index, each in self.library.get_added_tokens_decoder().items() if each.special
        }
        spellings = [b"" if n in marks else self._spelling(each) for n, each in enumerate(tokens)]
        require(
            b"\n" in spellings and b"\0" in spellings,
            "This model's tokenizer lacks tokens for single bytes, so it cannot spell all text.",
        )
        idle = spellings.index(b"\0")  # no caption holds it
        self.special = SpecialTokens(idle, idle, prompt.end, spellings.index(b"\n"), idle)
        super().__init__(tokens, paragraphs, language, pieces_per_word)
        self.spellings = [b"" if _CONTROL.search(each) else each for each in spellings]
        self.unwritten = [
            n for n, each in enumerate(self.spellings) if not each and self.special.is_text(n)
        ]

    def pieces(self, sentence: str) -> list[int]:
        if not self.is_byte_level:  # SentencePiece puts its own space first
            sentence = sentence.removeprefix(" ")
        ids = self.library.encode(sentence, add_special_tokens=False).ids
        return [index for index in ids if self.spellings[index]]

    def fitted_to(self, texts: Sequence[str]) -> Self:
        """With a `pieces_per_word` that is enough for the captions."""
        self._fit_pieces_per_word(chain.from_iterable(map(self.sentences, texts)))
        return self

    def state(self) -> dict[str, Any]:
        return super().state() | {"definition": self.definition, "prompt": asdict(self.prompt)}

    def _spelling(self, token: str) -> bytes:
        if self.is_byte_level and {*token} <= _BYTE_OF.keys():
            return bytes(map(_BYTE_OF.__getitem__, token))
        if match := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(match[1])
        return token.replace("▁", " ").encode()
