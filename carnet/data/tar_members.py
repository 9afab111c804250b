"""The files inside an uncompressed tar archive, read in place."""

import errno
import io
import os
import posixpath
import tarfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

CAPTION_SUFFIXES = (".txt", ".json")  # never asked for as pictures, so not worth remembering
MAX_PADDING = tarfile.RECORDSIZE + 2 * tarfile.BLOCKSIZE  # of zeros, at an archive's end
RECENT_ARCHIVES = 4

# An archive's stamp, and where each member's header starts. One pass over many archives keeps only
# the recent ones. An archive that is asked for again later is scanned once more, and then stays.
_indexes: dict[Path, tuple[str, dict[str, int]]] = {}
_recent: deque[Path] = deque()
_scanned: set[Path] = set()
_scanning = threading.Lock()


def _unlock() -> None:
    global _scanning
    _scanning = threading.Lock()  # the thread that held it does not exist in a forked worker


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)


def open_archive(file: IO[bytes]) -> tarfile.TarFile:
    """The archive from the file's position on. It reads on past a damaged header."""
    return tarfile.open(fileobj=file, mode="r:", ignore_zeros=True)


def member_name(member: tarfile.TarInfo) -> str:
    return posixpath.normpath(member.name).lstrip("/")


def scan_archive(
    file: IO[bytes], report: Callable[[str], None]
) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """Each member that is a file. Reports a damaged one, and raises TarError at a missing end."""
    place, end = "at its start", 0

    def is_padding(stop: int) -> bool:
        file.seek(end)
        return stop - end <= MAX_PADDING and not any(file.read(stop - end))

    try:
        archive = open_archive(file)
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would keep them all
            name = member_name(member)
            if member.offset > end and not is_padding(member.offset):
                report(f"a member before {name} is damaged, and is skipped")
            place, end = f"at or after {name}", archive.offset
            if member.isfile():
                yield archive, member
    except tarfile.TarError as error:
        raise tarfile.ReadError(f"the archive is cut short or damaged {place} ({error})") from error
    size = file.seek(0, os.SEEK_END)
    if not (size > end and is_padding(size)):
        raise tarfile.ReadError(f"the archive is cut short or damaged {place}")


class _Member(tarfile.ExFileObject):
    def fileno(self) -> int:
        """Pillow asks, and expects this refusal where `tarfile` raises AttributeError."""
        raise io.UnsupportedOperation("fileno")


@contextmanager
def open_member(archive: Path, stamp: str, name: str) -> Iterator[IO[bytes]]:
    """No file stays open afterwards, so threads and workers share no position. Raises OSError."""
    if (offset := _index(archive, stamp).get(name)) is None:
        raise FileNotFoundError(errno.ENOENT, "No such member", f"{archive}/{name}")
    with archive.open("rb") as file:
        file.seek(offset)
        try:
            rest = open_archive(file)
            rest.fileobject = _Member
            if not (first := rest.next()) or not (member := rest.extractfile(first)):
                raise tarfile.ReadError("the member has gone")
            yield member
        except tarfile.TarError as error:
            raise OSError(errno.EIO, f"the archive is damaged: {error}") from error


def _index(archive: Path, stamp: str) -> dict[str, int]:
    with _scanning:
        if _indexes.get(archive, ("",))[0] != stamp:
            offsets = {}
            with archive.open("rb") as file, suppress(tarfile.TarError):  # the reader reports it
                for _, member in scan_archive(file, lambda _: None):
                    if not member.name.endswith(CAPTION_SUFFIXES):
                        offsets[member_name(member)] = member.offset
            _indexes[archive] = stamp, offsets
            if archive not in _scanned:
                _scanned.add(archive)
                _recent.append(archive)
                if len(_recent) > RECENT_ARCHIVES:
                    del _indexes[_recent.popleft()]
        return _indexes[archive][1]
