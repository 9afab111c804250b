"""The files inside an uncompressed tar archive, read in place."""

import errno
import os
import posixpath
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

CAPTION_SUFFIXES = (".txt", ".json")  # never asked for as pictures, so not worth remembering

# Each archive is scanned once a process: its stamp, and where each member's header starts.
_indexes: dict[Path, tuple[str, dict[str, int]]] = {}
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


@contextmanager
def open_member(archive: Path, stamp: str, name: str) -> Iterator[IO[bytes]]:
    """No file stays open afterwards, so threads and workers share no position. Raises OSError."""
    if (offset := _index(archive, stamp).get(name)) is None:
        raise FileNotFoundError(errno.ENOENT, "No such member", f"{archive}/{name}")
    with archive.open("rb") as file:
        file.seek(offset)
        try:
            rest = open_archive(file)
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
                for member in open_archive(file):
                    if member.isfile() and not member.name.endswith(CAPTION_SUFFIXES):
                        offsets[member_name(member)] = member.offset
            _indexes[archive] = stamp, offsets
        return _indexes[archive][1]
