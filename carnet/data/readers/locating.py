"""Finding a data set's files under its root, and loading them."""

import importlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from carnet.data import disk
from carnet.errors import CarnetError, require
from carnet.files import parse_json, read_text

# What the published archives unpack to. They nest: Kaggle's Flickr30k repeats one name three times.
USUAL_FOLDERS = (
    "images",
    "Images",
    "annotations",
    "Flickr8k_text",
    "Flickr8k_Dataset",
    "Flicker8k_Dataset",
    "flickr30k_images",
    "flickr30k-images",
    "flickr30k",
)
MAX_DEPTH = 3
ENCODING_ADVICE = "Save it as UTF-8, or name its encoding: data.encoding=cp1252, utf-16, ..."


def find_folder(root: Path, names: Sequence[str]) -> Path | None:
    """The folder, `root` or a usual one below it, that has one of `names`. Earlier names win."""
    folders = list(usual_folders(root))
    return next((f for n in names for f in folders if disk.exists(f / n)), None)


def find_file(root: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if (folder := find_folder(root, [name]))), None)


def require_file(root: Path, names: Sequence[str]) -> Path:
    if path := find_file(root, names):
        return path
    fault = f"has no {' or '.join(names)}" if disk.exists(root) else "does not exist"
    raise CarnetError(f"{root} {fault}. Set data.root to the folder that holds the data set.")


def usual_folders(folder: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    if disk.exists(folder):
        yield folder
        for name in USUAL_FOLDERS if depth else ():
            yield from usual_folders(folder / name, depth - 1)


def expand(pattern: Path) -> list[Path]:
    """The path itself, or else what it matches as a glob."""
    is_there = disk.exists(pattern) or os.path.lexists(pattern)
    if is_there or not any(sign in str(pattern) for sign in "*?["):
        return [pattern]
    matches = sorted(map(Path, disk.matching(pattern)))
    require(matches, f"{pattern}: no such file or folder, and nothing matches it as a glob.")
    return matches


def walk(root: Path, depth: int) -> Iterator[tuple[Path, list[str]]]:
    """Each folder down to `depth` below `root`, with the names of its files. None is hidden."""
    return ((Path(folder), names) for folder, names in disk.tree(root, depth))


def import_extra(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"pip install 'carnet[{extra}]'"
        raise CarnetError(f"Reading {path} needs {module}. Install it: {advice}") from error


def load_text(path: Path, encoding: str) -> str:
    disk.stamp(path)
    try:
        text = read_text(path, encoding, ENCODING_ADVICE)
    except UnicodeError as error:  # a codec that gives no position
        raise CarnetError(f"{path}: not {encoding} text. {ENCODING_ADVICE}") from error
    # UTF-16 without a byte-order mark can be valid UTF-8, with a NUL beside every letter.
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise CarnetError(f"{path}, line {line}: a NUL is not {encoding} text. {ENCODING_ADVICE}")
    return text


def load_json(path: Path, encoding: str) -> Any:
    return parse_json(load_text(path, encoding), path)


def objects_in(content: object, path: Path, key: str | None = None) -> list[dict[str, Any]]:
    """The list of objects that a JSON file is, or has under `key`.

    An entry of another type comes back empty, to be reported like any entry that lacks its fields.
    """
    if key is not None:
        content = content.get(key) if isinstance(content, dict) else None
    if not isinstance(content, list):
        expected = f'an object with a list called "{key}"' if key else "a list"
        raise CarnetError(f"{path}: expected {expected}. Check that data= names its layout.")
    return [entry if isinstance(entry, dict) else {} for entry in content]


def as_id(value: object) -> int | str | None:
    """`value` if it can name an image."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, float) and value.is_integer():  # pandas writes 12 as 12.0
        return int(value)
    return value if type(value) is int else None
