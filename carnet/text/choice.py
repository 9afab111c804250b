"""The tokenizer that `data.tokenizer` names: learnt from captions, or read from a checkpoint."""

from collections.abc import Sequence
from typing import Any

from carnet.errors import require
from carnet.settings.data import DataSettings
from carnet.text.tokenizer import Tokenizer
from carnet.text.words import SPECIAL_NAMES, WordTokenizer


def train_tokenizer(
    data: DataSettings, texts: Sequence[str], parent: Tokenizer | None = None
) -> Tokenizer:
    """A parent's tokens keep their ids, and new ones follow them."""
    start = parent.tokens if parent else SPECIAL_NAMES
    tokenizer = _by_word(data, start).extended(texts, data.min_word_count)
    require(
        len(tokenizer) > len(SPECIAL_NAMES), "No word is common enough. Try data.min_word_count=1."
    )
    return tokenizer


def load_tokenizer(
    data: DataSettings, tokens: Sequence[str], state: dict[str, Any] | None
) -> Tokenizer:
    return _by_word(data, tokens)


def _by_word(data: DataSettings, tokens: Sequence[str]) -> WordTokenizer:
    return WordTokenizer(tokens, data.paragraphs, data.tokenizer == "characters")
