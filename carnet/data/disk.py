"""The questions that reading a data set asks of the disk.

They are recorded with their answers. While each gets the same answer, reading again would give
the same records, so a reader must learn about files and folders only through these functions.
"""

import glob
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from itertools import chain, islice
from pathlib import Path
from typing import Any

from carnet.data.prepared import Content
from carnet.data.ragged import JsonRows

Stamp = tuple[int, int, int]  # a file's size, and the times of its last write and change, in ns

# File systems round their times, some to this, so a file that is newer may change unnoticed.
SETTLING_SECONDS = 2
QUESTIONS_PER_ROW = 1000  # JSON is parsed faster in larger parts

_QUESTIONS: dict[str, Callable[..., Any]] = {}
_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


class Recording:
    def __init__(self) -> None:
        self.settled_before = time.time_ns() - SETTLING_SECONDS * 10**9
        self.answers: dict[tuple[Any, ...], Any] = {}  # by question and arguments; the first counts

    def packed(self) -> Content:
        stamps = (x for (name, *_), x in self.answers.items() if name == "stamp")
        is_settled = all(x[2] < self.settled_before for x in stamps if isinstance(x, tuple))
        answers = _hash(self.answers.values()) if is_settled else None
        remaining = iter(self.answers)
        parts = iter(lambda: list(islice(remaining, QUESTIONS_PER_ROW)), [])
        return JsonRows.pack("questions", parts) | {"answers": answers}


@contextmanager
def recording() -> Iterator[Recording]:
    token = _recording.set(started := Recording())
    try:
        yield started
    finally:
        _recording.reset(token)


def is_unchanged(recorded: Content) -> bool:
    questions = chain.from_iterable(JsonRows(recorded, "questions"))
    answers = (_QUESTIONS[name](*arguments) for name, *arguments in questions)
    return recorded["answers"] is not None and _hash(answers) == recorded["answers"]


def question[Answer](ask: Callable[..., Answer]) -> Callable[..., Answer]:
    """`ask` takes a path as text. Equal answers must have an equal `repr`."""
    _QUESTIONS[ask.__name__] = ask

    @wraps(ask)
    def recorded(path: str | Path, *arguments: int) -> Answer:
        answer = ask(os.fspath(path), *arguments)
        if current := _recording.get():
            current.answers.setdefault((ask.__name__, os.fspath(path), *arguments), answer)
        return answer

    return recorded


@question
def stamp(path: str) -> Stamp | str | None:
    """Ask this before reading a file. None if nothing is there, whatever the name is like."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each picture is slow)
    except OSError, ValueError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return "folder" if stat.S_ISDIR(status.st_mode) else "other"
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def exists(path: Path) -> bool:
    return stamp(path) is not None


def is_file(path: Path) -> bool:
    return isinstance(stamp(path), tuple)


@question
def absolute(path: str) -> Path:
    """The answer depends on the working directory."""
    return Path(path).absolute()


@question
def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except OSError, ValueError:
        return []


@question
def matching(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 (it may be absolute)


@question
def tree(root: str, depth: int) -> list[tuple[str, list[str]]]:
    """Each folder down to `depth` below `root`, with the names of its files. None is hidden."""
    visited, found = set(), []
    for folder, below, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # links may lead in a circle
            below.clear()
            continue
        visited.add(real)
        is_deepest = len(Path(folder).parts) - len(Path(root).parts) >= depth
        below[:] = [] if is_deepest else sorted(filter(is_visible, below))
        found.append((folder, sorted(filter(is_visible, names))))
    return found


def is_visible(name: str) -> bool:
    """Not what macOS, or Excel while a workbook is open, leaves beside a file."""
    return not name.startswith((".", "~$", "__MACOSX"))


def _hash(answers: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for answer in answers:
        digest.update(ascii(answer).encode())
    return digest.hexdigest()
