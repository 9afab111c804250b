"""Subwords: text as it is written, in any script, with no unknown token.

Byte-pair encoding (BPE; Sennrich et al. 2016) proposes the pieces, and those that the captions
use often enough are kept. A word is spelt with the fewest pieces. A character that training never
saw is spelt in bytes, which the model never writes: so its output is always whole characters.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, Self

import regex

from carnet.text.pieces import PieceTokenizer
from carnet.text.scripts import ATTACHED, KATAKANA, SOUTH_EAST_ASIAN, UNSPACED
from carnet.text.special import SPECIAL_NAMES
from carnet.text.tokenizer import commonest_first

BYTES = {f"<0x{value:02X}>": bytes([value]) for value in range(256)}
MOST_MERGES = 32_000
LONGEST_PIECE, LONGEST_UNSPACED_PIECE = 40, 8  # characters; without spaces, BPE finds phrases
PIECE_COST = 100  # far above any difference in log rank, so that fewer pieces always win

# No piece crosses the edge of a unit. "<" is a unit, so no text can spell a special token.
_LETTERS = rf"[[\p{{L}}{ATTACHED}]--{UNSPACED}]++"
_UNIT = regex.compile(
    rf" ?(?:{_LETTERS}(?:[-'\u2019]{_LETTERS})*+|\d++|\p{{Hiragana}}++|[{KATAKANA}]++"
    rf"|[[{SOUTH_EAST_ASIAN}]&&[\p{{L}}\p{{M}}]]++|[^ ][{ATTACHED}]*+)| ",
    regex.V1,
)
_UNSPACED = regex.compile(UNSPACED, regex.V1)


class SubwordTokenizer(PieceTokenizer):
    def __init__(self, tokens: Sequence[str], *arguments: Any, **keywords: Any) -> None:
        super().__init__(tokens, *arguments, **keywords)
        self.unwritten = [self.ids[name] for name in BYTES if name in self.ids]
        for index in self.unwritten:
            self.spellings[index] = BYTES[self.tokens[index]]

    def extended(self, texts: Sequence[str], min_count: int) -> Self:
        """With every new character, and the new pieces that are used `min_count` times."""
        sentences = [sentence for text in texts for sentence in self.sentences(text)]
        units = Counter(unit for sentence in sentences for unit in _UNIT.findall(sentence))
        alphabet = sorted({" ", *"".join(units)})
        # They are chosen without regard to the known ones, so the same captions add nothing.
        uses = _uses([*SPECIAL_NAMES, *_proposed(units, min_count)], units)
        chosen = [*commonest_first(uses, min_count, self.ids), *alphabet]
        uses = _uses(list(dict.fromkeys([*self.tokens, *chosen])), units)
        tokens = [*self.tokens, *commonest_first(uses, 1, self.ids), *alphabet, *BYTES]
        return self._with_tokens(list(dict.fromkeys(tokens)), sentences)

    def pieces(self, sentence: str) -> list[int]:
        return [index for unit in _UNIT.findall(sentence) for index in self._segment(unit)]

    @cached_property
    def _segment(self) -> Callable[[str], list[int]]:
        return cache(_segmenter(self.tokens))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_segment"}


def _proposed(units: Counter[str], min_count: int) -> list[str]:
    """The characters, and then BPE's merges in their order."""
    from tokenizers import Tokenizer, models, trainers

    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its threads do not survive a fork
    trainer = trainers.BpeTrainer(
        vocab_size=len(set("".join(units))) + MOST_MERGES,
        min_frequency=min_count,
        max_token_length=LONGEST_PIECE,
        show_progress=False,
    )
    bpe = Tokenizer(models.BPE())
    bpe.train_from_iterator(units.elements(), trainer)
    ids = bpe.get_vocab()
    return [
        piece
        for piece in sorted(ids, key=ids.__getitem__)
        if len(piece) <= LONGEST_UNSPACED_PIECE or not _UNSPACED.search(piece)
    ]


def _segmenter(tokens: Sequence[str]) -> Callable[[str], list[int]]:
    """Viterbi search for a unit's fewest pieces, and among those for the lowest ids."""
    from tokenizers import models

    scored = [(token, -PIECE_COST - math.log(1 + rank)) for rank, token in enumerate(tokens)]
    model = models.Unigram(scored, SPECIAL_NAMES.index("<UNK>"), byte_fallback=True)
    return lambda unit: [token.id for token in model.tokenize(unit)]


def _uses(tokens: Sequence[str], units: Counter[str]) -> Counter[str]:
    segment, uses = _segmenter(tokens), Counter[str]()
    for unit, count in units.items():
        for index in segment(unit):
            uses[tokens[index]] += count
    return uses
