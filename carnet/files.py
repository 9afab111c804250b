"""Reading users' files, and writing files that appear whole or not at all."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from carnet.errors import CarnetError

PARTIAL_SUFFIX = ".partial"
_FORMULA = re.compile(r"'*\s*[-=+@]")


def cache_root() -> Path:
    return Path(
        os.environ.get("CARNET_CACHE") or platformdirs.user_cache_dir("carnet")
    ).expanduser()


def feature_cache_root() -> Path:
    return cache_root() / "features"


def read_text(path: Path, encoding: str = "utf-8", advice: str = "Save it as UTF-8.") -> str:
    """The file's text, without a byte-order mark and with every line ending as a line feed."""
    try:
        return path.read_text(encoding).removeprefix("\ufeff")
    except OSError as error:
        raise CarnetError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CarnetError(f"{path}, line {line}: not {encoding} text. {advice}") from error


def parse_json(text: str, path: Path, object_hook: Callable[[Any], Any] | None = None) -> Any:
    try:
        return json.loads(text, object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise CarnetError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal into a message."""
    try:
        yield
    except OSError as error:
        raise CarnetError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def atomic_write(path: Path, partial: Path | None = None) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is whole and on disk.

    A sole writer may name the `partial` file, and so takes over the one that a kill left behind.
    """
    partial = partial or path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def file_stamp(file: Path) -> str:
    """It changes whenever the file may have."""
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def printable(text: str) -> str:
    """A file name's stray bytes, spelt out so that the text can be encoded."""
    return text.encode(errors="backslashreplace").decode()


def as_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from reading text as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # file names may hold stray bytes


def as_json(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, indent=1) + "\n"


def write_json(path: Path, content: object) -> None:
    write_text(path, as_json(content))
