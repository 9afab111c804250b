"""An image's picture, words and attention, made small enough to embed a thousand in a page."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from carnet.data.picture_files import picture_exists
from carnet.data.pixels import window
from carnet.figures.drawing import fitted
from carnet.inference.caption import Caption

PHOTO_PIXELS = 360  # the longer side
PHOTO_BYTES = 15_000  # 20 kB in base64
QUALITIES = (65, 45, 25, 5)  # tried in turn, until a picture fits


def card(path: Path | None, text: str, caption: Caption | None) -> dict[str, Any]:
    if path is None or not picture_exists(path):  # a run on outside features needs no pictures
        return caption_part(text, None, None)
    photo = fitted(path, PHOTO_PIXELS, PHOTO_PIXELS)
    picture = {"photo": _compressed(photo), "size": photo.size}
    return picture | caption_part(text, caption, photo.size)


def caption_part(
    text: str, caption: Caption | None, size: tuple[int, int] | None
) -> dict[str, Any]:
    """`pieces` is the text; each piece at an odd place is a word that has a map."""
    if size is None or caption is None or caption.attention is None or not caption.has_regions:
        return {"pieces": [text]}
    pieces, found = _split_at_words(text, caption.words)
    weights = np.nan_to_num(caption.attention[found])
    strengths = weights / weights.max(1, keepdims=True).clip(min=1e-30)
    content = {"pieces": pieces, "maps": [as_base64(row) for row in _as_bytes(strengths)]}
    if caption.boxes is None:
        return content | {"window": window(size, caption.preprocessing)}
    return content | {"boxes": as_base64(_as_bytes(caption.boxes))}


def as_base64(content: bytes | np.ndarray) -> str:
    return base64.b64encode(bytes(content)).decode()


def _as_bytes(fractions: np.ndarray) -> np.ndarray:
    return (255 * fractions.clip(0, 1)).round().astype(np.uint8)


def _compressed(photo: Image.Image) -> str:
    for quality in QUALITIES:
        webp = io.BytesIO()
        photo.save(webp, "WEBP", quality=quality, method=2)
        if webp.tell() <= PHOTO_BYTES:
            break
    return as_base64(webp.getvalue())


def _split_at_words(text: str, words: Sequence[str]) -> tuple[list[str], list[int]]:
    """The text as gap, word, gap, ..., gap; and the indices of the words that it holds."""
    pieces, found = [text], []
    for index, word in enumerate(words):
        gap, match, rest = pieces[-1].partition(word)
        if match:
            pieces[-1:] = gap, match, rest
            found.append(index)
    return pieces, found
