"""Work on a data set that is done once, and mapped into memory from then on.

An entry is one file in the cache, named by a hash of all that it was computed from, carnet's own
code included. Every process that maps it shares the same pages. The file holds a line of JSON,
the arrays, and a checksum.
"""

import hashlib
import json
import mmap
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from carnet.errors import CarnetError, require
from carnet.files import atomic_write, cache_root

Content = Mapping[str, Any]  # one-dimensional arrays, and values that JSON can hold

ALIGNMENT = 64  # bytes
CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end with their own CRC-32
UNUSED_DAYS = 30  # after which an entry is deleted
SOURCES = ("data/**/*.py", "text/*.py", "metrics/cider.py", "metrics/ngrams.py", "files.py")
LIBRARIES = ("numpy", "pillow", "regex", "tokenizers")


class Entry(dict[str, Any]):
    """A spawned loader worker maps the file again, instead of getting a copy."""

    path: Path | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        is_on_disk = self.path and self.path.exists()
        return (_mapped_again, (self.path,)) if is_on_disk else (Entry, (dict(self),))


def prepared_root() -> Path:
    return cache_root() / "prepared"


def prepared(
    kind: str,
    inputs: object,
    compute: Callable[[], Content],
    is_current: Callable[[Entry], bool] = lambda _: True,
) -> Entry:
    """The result of `compute`, which must depend only on `inputs` and on what `is_current` checks.

    Of several processes that need it at once, one computes it, and the others wait.
    """
    path = _path(kind, inputs)
    if (entry := _mapped(path)) and is_current(entry):
        return entry
    with ExitStack() as held:
        with suppress(OSError):  # a cache that cannot be written only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_suffix(".lock")))
        if (entry := _mapped(path)) and is_current(entry):
            return entry
        content = compute()
        with suppress(CarnetError):
            _delete_unused()
            _write(path, content)
            if entry := _mapped(path):
                return entry
        return Entry(content)


def stored(kind: str, inputs: object) -> Entry | None:
    return _mapped(_path(kind, inputs))


def key_of(*inputs: object) -> str:
    """A hash of plain data and arrays."""

    def of_array(array: np.ndarray) -> str:
        return hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()

    return hashlib.sha256(json.dumps(inputs, default=of_array).encode()).hexdigest()[:32]


def _path(kind: str, inputs: object) -> Path:
    return prepared_root() / f"{kind}-{key_of(inputs, _code_version())}"


@cache
def _code_version() -> str:
    package = Path(__file__).parents[1]
    files = sorted(file for pattern in SOURCES for file in package.glob(pattern))
    code = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return key_of(code, sys.version_info[:2], sys.byteorder, *map(version, LIBRARIES))


def _write(path: Path, content: Content) -> None:
    checksum = 0
    with atomic_write(path) as file:
        for block in _blocks(content):
            padding = bytes(-len(block) % ALIGNMENT)
            file.writelines([block, padding])
            checksum = zlib.crc32(padding, zlib.crc32(block, checksum))
        file.write(checksum.to_bytes(4, "little"))


def _blocks(content: Content) -> Iterator[Any]:
    arrays = {name: x for name, x in content.items() if isinstance(x, np.ndarray)}
    values = {name: x for name, x in content.items() if name not in arrays}
    layout = [(name, dtype_to_descr(x.dtype), len(x)) for name, x in arrays.items()]
    yield json.dumps([values, layout]).encode() + b"\n"
    yield from (np.ascontiguousarray(x).view(np.uint8).data for x in arrays.values())


def _mapped(path: Path) -> Entry | None:
    """None if the file is absent or damaged."""
    try:
        with path.open("rb") as file:
            if not _is_whole(file):
                return None
            # Copy-on-write, as torch takes no array that is read-only.
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # it is in use
    values, layout = json.loads(memory.readline())
    entry, end = Entry(values), memory.tell()
    for name, kind, length in layout:
        start = end + -end % ALIGNMENT
        entry[name] = np.frombuffer(memory, descr_to_dtype(kind), length, start)
        end = start + entry[name].nbytes
    entry.path = path
    return entry


def _is_whole(file: BinaryIO) -> bool:
    checksum = 0
    while block := file.read(2**20):
        checksum = zlib.crc32(block, checksum)
    return checksum == CRC_RESIDUE and file.tell() > ALIGNMENT


def _mapped_again(path: Path) -> Entry | None:
    require(entry := _mapped(path), f"{path} was deleted as the run began. Resume it.")
    return entry


def _delete_unused() -> None:
    for path in prepared_root().glob("*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > UNUSED_DAYS * 24 * 3600:
                path.unlink()
