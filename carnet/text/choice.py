"""The tokenizer that `data.tokenizer` names: learnt from captions, or read from a checkpoint."""

from collections.abc import Sequence
from typing import Any

from carnet.errors import require, require_choice, require_number
from carnet.settings.data import DataSettings
from carnet.text.characters import CharacterTokenizer
from carnet.text.format1 import SPACE, Format1Characters, Format1Words
from carnet.text.language import SCORED_TOKENS, Language
from carnet.text.pieces import MOST_PIECES_PER_WORD
from carnet.text.pretrained import PretrainedTokenizer, Prompt
from carnet.text.special import SPECIAL_NAMES
from carnet.text.subwords import BYTES, SubwordTokenizer
from carnet.text.tokenizer import Tokenizer
from carnet.text.words import WordTokenizer

TOKENIZERS: dict[str, type[WordTokenizer | CharacterTokenizer | SubwordTokenizer]] = {
    "words": WordTokenizer,
    "characters": CharacterTokenizer,
    "subwords": SubwordTokenizer,
}


def train_tokenizer(
    data: DataSettings, texts: Sequence[str], parent: Tokenizer | None = None
) -> Tokenizer:
    """A parent's tokens keep their ids, and new ones follow them."""
    start = _inherited(parent, data.tokenizer) if parent else SPECIAL_NAMES
    known = TOKENIZERS[data.tokenizer](start, data.paragraphs, Language.of(texts))
    tokenizer = known.extended(texts, data.min_word_count)
    require(
        len(tokenizer) > len(SPECIAL_NAMES), "No word is common enough. Try data.min_word_count=1."
    )
    return tokenizer


def load_tokenizer(
    data: DataSettings, tokens: Sequence[str], state: dict[str, Any] | None
) -> Tokenizer:
    """`state` is plain data, which names neither code nor a file. Format 1 has none."""
    if state is None:
        require(data.tokenizer in ("words", "characters"), "its tokenizer is missing.")
        kind = Format1Characters if data.tokenizer == "characters" else Format1Words
        return kind(tokens, data.paragraphs)
    language = Language(**state["language"])
    require_choice("tokenizer.language", language.tokens, SCORED_TOKENS)
    if data.tokenizer == "words":
        return WordTokenizer(tokens, data.paragraphs, language)
    most = state["pieces_per_word"]
    require_number("tokenizer.pieces_per_word", most, int, 1, MOST_PIECES_PER_WORD)
    if data.tokenizer == "pretrained":
        prompt = Prompt(**state["prompt"])
        return PretrainedTokenizer(state["definition"], prompt, data.paragraphs, language, most)
    if data.tokenizer == "characters":
        return CharacterTokenizer(tokens, data.paragraphs, language, most)
    require(BYTES.keys() <= set(tokens), "its vocabulary is not one of subwords.")
    return SubwordTokenizer(tokens, data.paragraphs, language, most)


def _inherited(parent: Tokenizer, kind: str) -> list[str]:
    """The parent's tokens, as this kind spells them. Words and characters are subwords too."""
    tokens = parent.tokens[len(SPECIAL_NAMES) :]
    if isinstance(parent, Format1Characters):
        was, tokens = "characters", [token.replace(SPACE, " ") for token in tokens]
    else:
        was = next((name for name, each in TOKENIZERS.items() if isinstance(parent, each)), "")
        require(was, "init_from names a language model, so keep decoder=language_model.")
    require(
        kind in (was, "subwords"),
        f"init_from names a model of {was}, which cannot become one of {kind}. "
        f"Use data.tokenizer={was}.",
    )
    if (was, kind) == ("words", "subwords"):
        tokens = [f" {word}" for word in tokens]
    return [*SPECIAL_NAMES, *tokens]
