"""Word vectors from fastText and GloVe text files, read a line at a time."""

import itertools
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from carnet.errors import CarnetError, require

MAX_LINE_LENGTH = 1_000_000
NOT_TEXT = "not UTF-8 text. Give an unpacked .vec or .txt file, not a .bin file or an archive."


def vector_width(path: Path) -> int:
    return _layout(path)[0]


def read_vectors(path: Path, words: Collection[str]) -> dict[str, np.ndarray]:
    """A float32 vector for each of `words` that the file has.

    A word that is absent as it is spelt takes the first entry that differs only in letter case.
    Every line's width is checked, but only the wanted lines' numbers are parsed.
    """
    width, promised = _layout(path)
    spellings, wanted = set(words), {_fold(word) for word in words}
    exact: dict[str, np.ndarray] = {}
    first_form: dict[str, np.ndarray] = {}
    number = rows = 0
    for number, line in itertools.islice(_lines(path), 0 if promised is None else 1, None):
        rows += 1
        try:
            word, values = _split(line, width)
            if (folded := _fold(word)) in wanted:
                vector = _parse(values)
                first_form.setdefault(folded, vector)
                if word in spellings:
                    exact.setdefault(word, vector)
        except ValueError as error:
            raise CarnetError(f"{path}, line {number}: {error}.") from error
    require(
        rows >= (promised or 0),
        f"{path}, line {number}: truncated after {rows:,} of the {promised or 0:,} vectors that "
        "its header promises. If you shortened the file on purpose, delete the header line.",
    )
    return {word: first_form[_fold(word)] for word in words if _fold(word) in first_form} | exact


def _layout(path: Path) -> tuple[int, int | None]:
    """The vectors' width, and their number if a header line gives it."""
    lines = list(itertools.islice(_lines(path), 2))  # a .bin file's first line may be text
    require(lines, f"{path} is empty.")
    number, line = lines[0]
    fields = _fields(line)
    if len(fields) == 2 and all(map(str.isdecimal, fields)):
        width, promised = int(fields[1]), int(fields[0])
    else:
        values = itertools.dropwhile(lambda field: not _is_number(field), fields[1:])
        width, promised = len(list(values)), None
    require(
        width,
        f"{path}, line {number}: expected a word and its numbers, with spaces between them and "
        "points for decimals, or a header such as '400000 300'.",
    )
    return width, promised


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines that are not blank, stripped, with spaces for tabs."""
    try:
        size = path.stat().st_size
        with (
            # Bad bytes are let through the decoder, which cannot say what line they are on.
            path.open(encoding="utf-8-sig", errors="surrogateescape") as file,
            tqdm(desc=path.name, total=size, unit="B", unit_scale=True, delay=2) as bar,
        ):
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
                bar.update(len(line))
                if not _is_text(line):
                    raise CarnetError(f"{path}, line {number}: {NOT_TEXT}")
                if stripped := line.replace("\t", " ").strip(" \n"):
                    yield number, stripped
    except OSError as error:
        raise CarnetError(f"Cannot read {path}: {error.strerror}.") from error


def _is_text(line: str) -> bool:
    try:
        return len(line) < MAX_LINE_LENGTH and b"\0" not in line.encode()
    except UnicodeEncodeError:
        return False


def _split(line: str, width: int) -> tuple[str, str]:
    """The line's word, and the text of its numbers."""
    if line.count(" ") == width:
        word, _, values = line.partition(" ")
        return word, values
    fields = _fields(line)
    word_parts = fields[:-width]  # GloVe 840B has entries such as ". . ."
    if not word_parts or any(map(_is_number, word_parts[1:])):
        raise ValueError(
            f"{len(fields) - 1} values where the first line sets the width to {width}. "
            "The file may be truncated or damaged"
        )
    return " ".join(word_parts), " ".join(fields[-width:])


def _parse(values: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        vector = np.array(values.split(" "), np.float32)
    if not np.isfinite(vector).all():
        raise ValueError("a value is NaN or infinite")
    return vector


def _fields(line: str) -> list[str]:
    return [field for field in line.split(" ") if field]  # words may hold other kinds of space


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _fold(word: str) -> str:
    return unicodedata.normalize("NFC", word).lower()
