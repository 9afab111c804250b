"""Start and end markers, which other captioners' code leaves around the text."""

import re
from collections.abc import Sequence

_OPENS = "start|sos|bos|s|cls|go|begin|startseq|start_?(?:of_?)?(?:text|seq|sentence|token)"
_OPENS += "|begin_of_text"
_CLOSES = "end|eos|/s|sep|stop|pad|null|endseq|end_?(?:of_?)?(?:text|seq|sentence|token|utterance)"
_CLOSES += "|im_end|/start"
# In brackets, as <s>, [CLS], <|endoftext|> or _END_, or as a word that no language has.
_MARKER = r"(?:<\|? ?(?:{0}) ?\|?>|\[ ?(?:{0}) ?\]|\b__?(?:{0})__?\b|\b(?:{1})\b)"
# T5 starts with its padding, and OPT and GPT-2 with their end marker.
_START = _MARKER.format(f"{_OPENS}|pad|/s|endoftext", "start_?seq|startofseq|startcap")
_END = _MARKER.format(_CLOSES, "end_?seq|endofseq|endcap")
_LEADING = re.compile(rf"\s*(?:{_START}\s*)+", re.IGNORECASE)
_TRAILING = re.compile(rf"(?:{_END}\s*)+(?=\.?\s*$)", re.IGNORECASE)
# These are also words, so they count only as a pair.
_PAIRED = re.compile(r"\s*(?:start\s(.*)\send|[sb]os\s(.*)\seos)\s*", re.IGNORECASE | re.DOTALL)
SAMPLE = 200  # captions


def find_markers(captions: Sequence[str]) -> str | None:
    """A remark for the user, if most of the captions have markers. In a few, they are text."""
    sample = captions[:: len(captions) // SAMPLE + 1]
    marked = [caption for caption in sample if strip_markers(caption) != caption.strip()]
    if len(marked) <= len(sample) / 2:
        return None
    return f"stripped the start and end markers around the captions, as in {marked[0]!r:.120}"


def strip_markers(caption: str) -> str:
    if paired := _PAIRED.fullmatch(caption):
        return (paired[1] or paired[2] or "").strip()
    if leading := _LEADING.match(caption):
        caption = caption[leading.end() :]
    if trailing := _TRAILING.search(caption):
        caption = caption[: trailing.start()].rstrip() + caption[trailing.end() :]
    return caption.strip()
