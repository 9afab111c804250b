"""Which tokens are words."""

import functools
import re

_BRACKET_OR_SPECIAL = re.compile(r"\W*-[lr][rsc]b-|</?\w+>")  # -lrb-, a face made of one, <unk>


@functools.lru_cache(maxsize=1 << 17)
def is_word(token: str) -> bool:
    """False for special tokens, and for the punctuation and symbols that tokenising leaves."""
    return token.isalnum() or (
        any(map(str.isalnum, token)) and not _BRACKET_OR_SPECIAL.fullmatch(token)
    )
