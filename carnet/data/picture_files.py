"""A picture's bytes, wherever they lie. Nothing else opens or asks after a record's path.

A path may lead into a file: shard.tar/000123.jpg, or train.parquet/COLUMN/ROW/name.jpg.
"""

import io
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from carnet.data.records import PARQUET_SUFFIXES
from carnet.files import file_stamp

_HOLDER = re.compile(rf"({'|'.join(map(re.escape, ('.tar', *PARQUET_SUFFIXES)))})(?=[/\\])", re.I)


@contextmanager
def open_picture(path: Path) -> Iterator[IO[bytes]]:
    """A file that can seek. Raises OSError."""
    holder = file_holding(path)
    if holder == path:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise OSError("not a file")
        with path.open("rb") as file:
            yield file
    elif holder.suffix.lower() == ".tar":
        from carnet.data.tar_members import open_member

        with open_member(holder, file_stamp(holder), path.relative_to(holder).as_posix()) as member:
            yield member
    else:
        from carnet.data.parquet_cells import read_cell

        yield io.BytesIO(read_cell(holder, file_stamp(holder), path.relative_to(holder).parts))


def picture_exists(path: Path) -> bool:
    try:
        with open_picture(path):
            return True
    except OSError, ValueError:
        return False


def picture_stamp(path: Path) -> str:
    """Text that changes whenever the picture's bytes may have."""
    try:
        return file_stamp(file_holding(path))
    except OSError, ValueError:
        return "unknown"


def file_holding(path: Path) -> Path:
    """The file on disk that holds the picture."""
    text = str(path)
    candidates = (Path(text[: found.end()]) for found in _HOLDER.finditer(text))
    return next((each for each in candidates if each.is_file()), path)
