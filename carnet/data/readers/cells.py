"""What one cell of a table holds: a value, a list in some spelling, or a conversation."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress

from carnet.data.flags import is_flagged, is_set

FLAGGED = object()  # stands for a caption that its own data set rejects
TEXT_KEYS = ("raw", "caption", "text", "sentence", "value", "content")
ANSWERERS = ("gpt", "assistant", "model", "bot")

_TEXT = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_ITEM = re.compile(rf"(?:np\.str_\(|u)?({_TEXT})\)?|None|nan|null", re.DOTALL)
_ITEMS = rf"\s*(?:(?:np\.str_\({_TEXT}\)|u?{_TEXT}|None|nan|null)[\s,]*)"
# NumPy writes no commas, and Python would join its strings. Also a tuple, a set and R's c().
_LIST = re.compile(
    rf"\[{_ITEMS}*\]|(?:array|list)\(\[{_ITEMS}*\](?:,\s*dtype=[^)]*)?\)"
    rf"|c\({_ITEMS}+\)|\{{{_ITEMS}+\}}|\((?=\s*{_TEXT}\s*,){_ITEMS}+\)",
    re.DOTALL,
)
_NO_COMMA = re.compile(rf"({_TEXT})|\}}\s+\{{", re.DOTALL)  # between objects, and not in a text
_STARTS_A_VALUE = ("[", "(", "{", "c(", "array(", "list(")
_HOLDS_OBJECTS = re.compile(r"""\[?\s*\{\s*["']""")


def captions_in(cell: object, conventions: bool = True) -> Sequence[object]:
    """No caption, one or several. An item that is not text is the collector's to report."""
    if isinstance(cell, str):
        cell = _parsed(cell, conventions)
    if isinstance(cell, list):
        return _from_objects(cell) if conventions else cell
    if isinstance(cell, dict) and conventions:
        return _from_objects([cell])
    return [] if cell is None or not str(cell).strip() else [cell]


def images_in(cell: object) -> Sequence[object]:
    """One name, or several, as for the views of a study. `datasets` writes {"path": name}."""
    if isinstance(cell, str):
        cell = _parsed(cell, conventions=True)
    items = cell if isinstance(cell, list) and cell else [cell]
    return [item.get("path") if isinstance(item, dict) else item for item in items]


def apply_flag(captions: Sequence[object], flag: object) -> Sequence[object]:
    """A row's flag is one for all its captions, or a list with one for each."""
    if isinstance(flag, str) and flag.startswith("["):
        flag = re.findall(r"[\w.]+", flag)
    flags = flag if isinstance(flag, list) else [flag] * len(captions)
    raised = {position for position, each in enumerate(flags) if is_set(each)}
    return [FLAGGED if i in raised else caption for i, caption in enumerate(captions)]


def _parsed(cell: str, conventions: bool) -> object:
    """The list or object that the text spells, or else the text."""
    text = cell.strip()
    if not text.startswith(_STARTS_A_VALUE):
        return cell
    if conventions and _LIST.fullmatch(text):
        items = _ITEM.findall(text.partition("dtype=")[0] if text.startswith("array") else text)
        return [_literal(item) if item else None for item in items]
    if conventions and _HOLDS_OBJECTS.match(text):
        return _literal(_NO_COMMA.sub(lambda found: found[1] or "}, {", text))
    return _literal(text) if text.startswith(('["', "['")) else cell


def _literal(text: str) -> object:
    for parse in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text)
    return text


def _from_objects(items: list[object]) -> Sequence[object]:
    """Captions may be objects, as Karpathy's are. A conversation's is its first answer."""
    objects = [item for item in items if isinstance(item, dict)]
    if not objects:
        return items
    if "assistant" in objects[0]:
        return [objects[0]["assistant"]]
    speakers = [str(each.get("from") or each.get("role") or "").casefold() for each in objects]
    if any(speakers):
        answers = (each for each, who in zip(objects, speakers, strict=True) if who in ANSWERERS)
        return _text_of(next(answers, {}))[:1]
    return [
        caption
        for item in items
        for caption in (_text_of(item) if isinstance(item, dict) else [item])
    ]


def _text_of(entry: dict[str, object]) -> Sequence[object]:
    if is_flagged(entry):
        return [FLAGGED]
    text = next((entry[key] for key in TEXT_KEYS if entry.get(key)), None)
    return _from_objects(text) if isinstance(text, list) else [text]
