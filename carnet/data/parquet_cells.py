"""Pictures inside a Parquet file, by column and row.

Parquet compresses a row group's cells together, so one cell cannot be decoded alone. Recent row
groups stay in memory, which serves any pass in order. A group that is too large for that, or that
shuffled reading asks for again and again, gets a copy in the cache that can be read cell by cell.
"""

import bisect
import errno
import hashlib
import itertools
import os
import threading
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq

from carnet.errors import CarnetError
from carnet.files import atomic_write, cache_root

MEMORY_BYTES = 256 << 20  # for decoded row groups, in each process
MAX_DECODES = 6  # of one row group: enough for the check and a pass over each split
RECENT_GROUPS = 2  # held or copied, of those that were decoded only once: one pass needs no more
BATCH_ROWS = 32
_SCHEMA = pa.schema([("picture", pa.large_binary())])


class RowGroup(NamedTuple):
    file: Path
    stamp: str
    column: str
    number: int

    @property
    def copy(self) -> Path:
        identity = repr((os.fspath(self.file.absolute()), *self[1:])).encode()
        return cache_root() / "row_groups" / f"{hashlib.sha256(identity).hexdigest()[:32]}.arrow"


def open_parquet(file: Path) -> Any:
    """Streams its pages, and uses no thread pool, which a forked worker would lack."""
    return pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def cell_path(file: Path, column: str, row: int, name: str) -> Path:
    """Such paths sort in the file's order. `name` is only for show."""
    return file / quote(column, safe="") / f"{row:09}" / name


def pictures_in(parquet: Any, column: str, row_group: int) -> Iterator[bytes | None]:
    """A column of bytes, or of the {bytes, path} pairs that the `datasets` library writes."""
    for batch in parquet.iter_batches(BATCH_ROWS, [row_group], [column], use_threads=False):
        for cell in batch.column(0).to_pylist():
            if isinstance(cell, list):  # a caption of several pictures is of no use here
                cell = cell[0] if len(cell) == 1 else None
            yield cell["bytes"] if isinstance(cell, dict) else cell


def read_cell(file: Path, stamp: str, parts: Sequence[str]) -> bytes:
    """`parts` are those that `cell_path` puts below the file. Raises OSError."""
    try:
        column, row = unquote(parts[0]), int(parts[1])
        starts, sizes = _row_groups(file, stamp)
        number = bisect.bisect_right(starts, row) - 1
        group = RowGroup(file, stamp, column, number)
        return _recent.read(group, sizes[number], row - starts[number]) or b""
    except (pa.ArrowException, OSError, LookupError, ValueError) as error:
        raise OSError(errno.EIO, f"the row cannot be decoded: {error}".strip()) from error


@lru_cache(maxsize=4096)
def _row_groups(file: Path, stamp: str) -> tuple[list[int], list[int]]:
    """Each group's first row, and its size in bytes."""
    metadata = pq.read_metadata(file)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    starts = itertools.accumulate((group.num_rows for group in groups), initial=0)
    return list(starts), [group.total_byte_size for group in groups]


class _RecentGroups:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()  # threads that want one group decode it once
        self.held: OrderedDict[RowGroup, tuple[list[bytes | None], int]] = OrderedDict()
        self.decodes: Counter[RowGroup] = Counter()
        self.once: deque[RowGroup] = deque()
        self.can_copy = True

    def read(self, group: RowGroup, size: int, row: int) -> bytes | None:
        with self.lock:
            if group not in self.held:
                with suppress(OSError, pa.ArrowException):  # no copy, or a damaged one
                    return _read_copy(group, row)
                self._count_decode(group)
                if self.can_copy and (size > MEMORY_BYTES or self.decodes[group] > MAX_DECODES):
                    try:
                        _write_copy(group)
                        return _read_copy(group, row)
                    except CarnetError:  # a full disk only costs time
                        self.can_copy = False
                self._hold(group, size)
            self.held.move_to_end(group)
            return self.held[group][0][row]

    def _count_decode(self, group: RowGroup) -> None:
        self.decodes[group] += 1
        if self.decodes[group] == 1:
            self.once.append(group)
            if len(self.once) > RECENT_GROUPS and self.decodes[old := self.once.popleft()] == 1:
                self.held.pop(old, None)
                with suppress(OSError):
                    old.copy.unlink()

    def _hold(self, group: RowGroup, size: int) -> None:
        while self.held and size + sum(each for _, each in self.held.values()) > MEMORY_BYTES:
            self.held.popitem(last=False)
        pictures = list(_decode(group))
        self.held[group] = pictures, sum(len(each or b"") for each in pictures)


def _decode(group: RowGroup) -> Iterator[bytes | None]:
    with open_parquet(group.file) as parquet:
        try:
            yield from pictures_in(parquet, group.column, group.number)
        except OSError as error:  # how pyarrow reports a damaged page. It is not the cache's fault.
            raise pa.ArrowInvalid(str(error)) from error


def _write_copy(group: RowGroup) -> None:
    with atomic_write(group.copy) as file, pa.ipc.new_file(file, _SCHEMA) as writer:
        for picture in _decode(group):
            writer.write_batch(pa.record_batch([[picture]], schema=_SCHEMA))


def _read_copy(group: RowGroup, row: int) -> bytes | None:
    with pa.memory_map(str(group.copy)) as file:
        return pa.ipc.open_file(file).get_batch(row).column(0)[0].as_py()


_recent = _RecentGroups()
if hasattr(os, "register_at_fork"):  # the thread that holds the lock does not exist in a worker
    os.register_at_fork(after_in_child=_recent.forget)
