"""The kinds of file that commands write, and how an earlier one is told from a user's own."""

import io
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from carnet.files import as_json

PLOT_TITLE = "carnet compare"  # in a plot's metadata
_LEGEND = rb"Scores x100 on the \w+ split: [^\n]* not the seeds\.\n"
_TABLES = (
    rb"(\|[^\n]*\|\n)+\n" + _LEGEND,
    rb"% " + _LEGEND + rb"\\begin\{tabular\}(?s:(?!\\end\{).)*\\end\{tabular\}\n",
    rb"([^\n]*,)?runs,[^\n]*_difference_low,\w+_difference_high\r\n([^\n]*\r\n)+",
)
_MARGIN = 12  # white pixels around every figure


class Kind(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    # True of a file's content if carnet wrote it. None leaves a large file to its own reader.
    recognises: Callable[[bytes], object] | None


def _our_json(content: bytes) -> Any:
    """None unless it is laid out exactly as carnet does it: caption files have the same keys."""
    try:
        parsed = json.loads(text := content.decode())
    except ValueError, RecursionError:
        return None
    return parsed if as_json(parsed).encode(errors="backslashreplace").decode() == text else None


def _has_keys(content: bytes, *keys: str) -> bool:
    parsed = _our_json(content)
    return isinstance(parsed, dict) and all(key in parsed for key in keys)


def _has_a_row_an_image(content: bytes, *keys: str) -> bool:
    rows = _our_json(content)
    return (
        isinstance(rows, list)
        and all(isinstance(row, dict) and tuple(row) == keys for row in rows)
        and len({str(row["image_id"]) for row in rows}) == len(rows)
    )


def _colours(png: bytes, rows: int | None = None) -> set[Any]:
    from PIL import Image

    try:
        picture = Image.open(io.BytesIO(png)).convert("RGB")
    except OSError, Image.DecompressionBombError:
        return set()
    part = picture.crop((0, 0, picture.width, rows or picture.height))
    return {colour for _, colour in part.getcolors(part.width * part.height) or ()}


def _is_figure(content: bytes) -> bool:
    """An RGB PNG with no metadata, zlib's fastest compression and a white margin."""
    is_saved_so = content[24:26] == b"\x08\x02" and content[37:43] == b"IDAT\x78\x01"
    return is_saved_so and _colours(content, _MARGIN) == {(255, 255, 255)}


def _is_plot(content: bytes) -> bool:
    """Plots without the title are known by their size and the colour of their grid."""
    if re.search(rb"(Title\0|/Title \(|<dc:title>)" + PLOT_TITLE.encode(), content):
        return True
    if content[16:24] == (960).to_bytes(4) + (600).to_bytes(4):
        return b"Matplotlib" in content and (0xEE, 0xF1, 0xF5) in _colours(content)
    return b'width="460.8pt" height="288pt"' in content and b"stroke: #eef1f5" in content


_RESULT = ("image_id", "caption", "file_name")
CAPTIONS = Kind("captions from predict", (".json", ".jsonl", ".csv", ".parquet"), None)
PREDICTIONS = Kind(
    "predictions from evaluate",
    (".json",),
    lambda content: any(_has_a_row_an_image(content, *_RESULT, *x) for x in ([], ["alternatives"])),
)
SCORES = Kind(
    "scores from evaluate",
    (".json",),
    lambda content: _has_keys(content, "distinct_captions", "distinct_words", "repeated_trigrams"),
)
CHECK = Kind(
    "the result of a check",
    (".json",),
    lambda content: _has_keys(content, "images", "captions_left_out", "problems"),
)
REPORT = Kind(
    "a report", (".html", ".htm"), lambda content: b'<p class="brand">carnet report</p>' in content
)
TABLE = Kind(
    "a table from compare",
    (".md", ".csv", ".tex"),
    lambda content: any(re.fullmatch(pattern, content) for pattern in _TABLES),
)
PLOT = Kind("a plot from compare", (".png", ".pdf", ".svg"), _is_plot)
FIGURE = Kind("a figure that carnet drew", (".png",), _is_figure)
# An export may be all that is left of a run, so none is ever replaced.
EXPORT = Kind("replaced by an export", (".ckpt", ".pt", ".pth"), lambda _: False)
